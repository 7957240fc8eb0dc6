// Helpers, of which a shader gets those that it calls. A line of three slashes says for which kinds
// of type the functions after it are made: floating, complex, signed (i) or unsigned.
// T is that type, R its real part, and U the unsigned integer as wide as R.

/// fiu

fn from_bits_$T(bits: $U) -> $T { return bitcast<$T>(bits); }

/// f

fn to_bits_$T(x: $T) -> $U { return bitcast<$U>(x); }
fn hidden_$T(bits: $U) -> $T { return bitcast<$T>(bits + $U(params.zero)); }
fn kept_$T(x: $T) -> $T { return hidden_$T(bitcast<$U>(x)); }
fn add_$T(a: $T, b: $T) -> $T { return kept_$T(a + b); }
fn select_$T(a: $T, b: $T, second: bool) -> $T { return select(a, b, second); }
fn size_$T(x: $T) -> $U { return bitcast<$U>(x) & ~$SIGN; }
fn is_nan_$T(x: $T) -> bool { return size_$T(x) > $INFINITY; }
fn is_finite_$T(x: $T) -> bool { return size_$T(x) < $INFINITY; }
fn is_zero_$T(x: $T) -> bool { return size_$T(x) == $U(); }
fn signbit_$T(x: $T) -> bool { return bitcast<$U>(x) >= $SIGN; }
fn absolute_$T(x: $T) -> $T { return bitcast<$T>(size_$T(x)); }
fn negative_$T(x: $T) -> $T { return bitcast<$T>(bitcast<$U>(x) ^ $SIGN); }
fn copysign_$T(x: $T, y: $T) -> $T { return bitcast<$T>(size_$T(x) | (bitcast<$U>(y) & $SIGN)); }

// A driver may take `!(a < b)` for `a >= b`, so NaN is found by its bits.
fn are_ordered_$T(a: $T, b: $T) -> bool { return !is_nan_$T(a) & !is_nan_$T(b); }
fn less_$T(a: $T, b: $T) -> bool { return (a < b) & are_ordered_$T(a, b); }
fn less_equal_$T(a: $T, b: $T) -> bool { return (a <= b) & are_ordered_$T(a, b); }
fn equal_$T(a: $T, b: $T) -> bool { return (a == b) & are_ordered_$T(a, b); }

fn is_whole_$T(x: $T) -> bool { return size_$T(x) >= $U($BIAS + $MANTISSA) << $MANTISSA; }
fn floor_$T(x: $T) -> $T { return select(copysign_$T(floor(x), x), x, is_whole_$T(x)); }
fn ceil_$T(x: $T) -> $T { return select(copysign_$T(ceil(x), x), x, is_whole_$T(x)); }
fn trunc_$T(x: $T) -> $T { return select(copysign_$T(trunc(x), x), x, is_whole_$T(x)); }

// Some drivers' `round` does not send a tie to the even number.
fn rint_$T(x: $T) -> $T {
    let size = abs(x);
    let below = floor(size);
    let rest = size - below;
    let is_odd = floor(below * 0.5) != below * 0.5;
    let nearest = select(below, below + 1.0, rest > 0.5 || (rest == 0.5 && is_odd));
    return select(copysign_$T(nearest, x), x, is_whole_$T(x));
}

// A GPU's float32 quotients and roots are a few places out. A step of Newton's method mends them.
fn is_moderate_$T(x: $T) -> bool { return (size_$T(x) >> $MANTISSA) - $U(32) < $U(2 * $BIAS - 40); }

fn divide_$T(a: $T, b: $T) -> $T {
    if $EXACT { return a / b; }
    // The reciprocal of a huge divisor would be subnormal, and that of a tiny one infinite.
    let exponent = size_$T(b) >> $MANTISSA;
    let up = select($T(1), $T(0x1p64), exponent < $U(32));
    let factor = select(up, $T(0x1p-32), exponent > $U(2 * $BIAS - 32));
    let top = kept_$T(a * factor);
    let bottom = kept_$T(b * factor);
    let inverse = kept_$T($T(1) / bottom);
    let rough = kept_$T(top * inverse);
    let better = fma(kept_$T(fma(-rough, bottom, top)), inverse, rough);
    return select(rough, better, is_moderate_$T(top) & is_moderate_$T(rough));
}

fn sqrt_$T(x: $T) -> $T {
    let rough = kept_$T(sqrt(x));
    if $EXACT { return rough; }
    let better = fma(kept_$T(fma(-rough, rough, x)), $T(0.5) / rough, rough);
    return select(rough, better, is_moderate_$T(x));
}

fn heaviside_$T(a: $T, b: $T) -> $T {
    return select(select($T(u32(!signbit_$T(a))), b, is_zero_$T(a)), a, is_nan_$T(a));
}

fn nextafter_$T(a: $T, b: $T) -> $T {
    if !are_ordered_$T(a, b) { return hidden_$T($NAN); }
    if is_zero_$T(a) { return copysign_$T(from_bits_$T($U(u32(!is_zero_$T(b)))), b); }
    if bitcast<$U>(a) == bitcast<$U>(b) { return b; }
    let grows = (signbit_$T(a) == signbit_$T(b)) & (size_$T(b) > size_$T(a));
    return bitcast<$T>(select(bitcast<$U>(a) - $U(1), bitcast<$U>(a) + $U(1), grows));
}

// A finite number's magnitude is `digits * 2^exponent`.
fn digits_$T(x: $T) -> u64 {
    let unit = $U(1) << $MANTISSA;
    return u64(select(size_$T(x), (size_$T(x) & (unit - $U(1))) | unit, size_$T(x) >= unit));
}
fn exponent_$T(x: $T) -> i32 { return max(i32(size_$T(x) >> $MANTISSA), 1) - $BIAS - $MANTISSA; }
fn two_to_$T(n: i32) -> $T { return hidden_$T($U(n + $BIAS) << $MANTISSA); }

// Only the last of the three steps can round.
fn ldexp_$T(x: $T, n: i64) -> $T {
    let least = 1 + $MANTISSA - $BIAS + 1;
    let all = i32(clamp(n, i64(2 * least + 1 - $BIAS), i64(3 * $BIAS)));
    let last = clamp(all, 1 - $BIAS, $BIAS);
    let middle = clamp(all - last, least, $BIAS);
    let early = kept_$T(kept_$T(x * two_to_$T(all - last - middle)) * two_to_$T(middle));
    return kept_$T(early * two_to_$T(last));
}

// Exact, by long division.
fn fmod_$T(a: $T, b: $T) -> $T {
    if !is_finite_$T(a) | is_nan_$T(b) | is_zero_$T(b) { return hidden_$T($NAN); }
    if size_$T(a) < size_$T(b) { return a; }
    var rest = digits_$T(a) % digits_$T(b);
    for (var left = exponent_$T(a) - exponent_$T(b); left > 0; left -= 63 - $MANTISSA) {
        rest = (rest << u32(min(left, 63 - $MANTISSA))) % digits_$T(b);
    }
    return copysign_$T(ldexp_$T(kept_$T($T(rest)), i64(exponent_$T(b))), a);
}

fn remainder_$T(a: $T, b: $T) -> $T {
    let rest = fmod_$T(a, b);
    if is_zero_$T(rest) { return copysign_$T(rest, b); }
    return kept_$T(select(rest, rest + b, signbit_$T(rest) != signbit_$T(b)));
}

fn floor_divide_$T(a: $T, b: $T) -> $T {
    let plain = kept_$T(divide_$T(a, b));
    if is_zero_$T(b) { return plain; }
    let rest = fmod_$T(a, b);
    var quotient = kept_$T(divide_$T(kept_$T(a - rest), b));
    if !is_zero_$T(rest) & (signbit_$T(rest) != signbit_$T(b)) { quotient -= $T(1); }
    if is_zero_$T(quotient) { return copysign_$T(quotient, plain); }
    let whole = floor_$T(quotient);
    return select(whole, whole + $T(1), less_$T($T(0.5), kept_$T(quotient - whole)));
}

fn logaddexp_$T(a: $T, b: $T) -> $T {
    let more = kept_$T(log1p_$T(exp_$T(negative_$T(absolute_$T(a - b)))));
    return kept_$T(maximum_$T(a, b) + select(more, $T(0.6931471805599453), equal_$T(a, b)));
}

fn logaddexp2_$T(a: $T, b: $T) -> $T {
    let more = kept_$T(log1p_$T(exp2_$T(negative_$T(absolute_$T(a - b))))) * $T(1.4426950408889634);
    return kept_$T(maximum_$T(a, b) + select(kept_$T(more), $T(1), equal_$T(a, b)));
}

// Payne and Hanek's reduction of a large angle: what is left, and the quarter turns modulo 4.
// Of the bits of 2 / pi, it takes the 192 whose products with the digits are worth less than 4.
fn quarter_turns_$T(x: $T) -> vec2<$T> {
    var table = array<u64, 21>(
        0lu, 0lu, 0xa2f9836e4e441529lu, 0xfc2757d1f534ddc0lu, 0xdb6295993c439041lu,
        0xfe5163abdebbc561lu, 0xb7246e3a424dd2e0lu, 0x06492eea09d1921clu, 0xfe1deb1cb129a73elu,
        0xe88235f52ebb4484lu, 0xe99c7026b45f7e41lu, 0x3991d639835339f4lu, 0x9c845f8bbdf9283blu,
        0x1ff897ffde05980flu, 0xef2f118b5a0a6d1flu, 0x6d367ecf27cb09b7lu, 0x4f463f669e5fea2dlu,
        0x7527bac7ebe5f17blu, 0x3d0739f78a5292ealu, 0x6bfb5fb11f8d5d08lu, 0x56033046fc7b6bablu,
    );
    let start = u32(clamp(exponent_$T(x) + 126, 0, 1100));
    let k = start >> 6u;
    let digits = digits_$T(x);
    let first = funnel_u64(table[k], table[k + 1u], start & 63u);
    let second = funnel_u64(table[k + 1u], table[k + 2u], start & 63u);
    let third = funnel_u64(table[k + 2u], table[k + 3u], start & 63u);
    let low = digits * second + upper_half_u64(digits, third);
    let high = digits * first + upper_half_u64(digits, second) + u64(u32(low < digits * second));
    let back = (high << 2u) >= 0x8000000000000000lu;
    let flip = select(0lu, ~0lu, back);
    let tail = kept_$T($T((low << 2u) ^ flip) * $T(0x1p-64));
    let fraction = kept_$T(kept_$T($T(funnel_u64(high, low, 2u) ^ flip)) + tail);
    let rest = fraction * $T(1.5707963267948966 * 0x1p-64);
    let turns = $T(u32(high >> 62u) + u32(back));
    return vec2(select(hidden_$T($NAN), select(rest, -rest, back), is_finite_$T(x)), turns);
}

// What Kahan's sum has lost in going from `total` to `next`.
fn lost_$T(owed: $T, total: $T, next: $T) -> $T {
    return kept_$T(select($T(), owed - kept_$T(next - total), is_finite_$T(next)));
}

/// fc

// The first two hand a NaN on, and the other two drop it.
fn maximum_$T(a: $T, b: $T) -> $T { return select_$T(b, a, is_nan_$T(a) | less_equal_$T(b, a)); }
fn minimum_$T(a: $T, b: $T) -> $T { return select_$T(b, a, is_nan_$T(a) | less_equal_$T(a, b)); }
fn fmax_$T(a: $T, b: $T) -> $T { return select_$T(b, a, is_nan_$T(b) | less_equal_$T(b, a)); }
fn fmin_$T(a: $T, b: $T) -> $T { return select_$T(b, a, is_nan_$T(b) | less_equal_$T(a, b)); }

/// c

fn kept_$T(z: $T) -> $T { return $T(kept_$R(z.x), kept_$R(z.y)); }
fn add_$T(a: $T, b: $T) -> $T { return $T(add_$R(a.x, b.x), add_$R(a.y, b.y)); }
fn scaled_$T(z: $T, by: $R) -> $T { return kept_$T($T(z.x * by, z.y * by)); }
fn select_$T(a: $T, b: $T, c: bool) -> $T { return $T(select(a.x, b.x, c), select(a.y, b.y, c)); }
fn is_nan_$T(z: $T) -> bool { return is_nan_$R(z.x) | is_nan_$R(z.y); }

fn less_$T(a: $T, b: $T) -> bool {
    return !is_nan_$T(a) & !is_nan_$T(b) & ((a.x < b.x) | ((a.x == b.x) & (a.y < b.y)));
}
fn less_equal_$T(a: $T, b: $T) -> bool { return !is_nan_$T(a) & !is_nan_$T(b) & !less_$T(b, a); }

fn multiply_$T(a: $T, b: $T) -> $T {
    return add_$T(scaled_$T(b, a.x), scaled_$T($T(negative_$R(b.y), b.x), a.y));
}

fn lost_$T(owed: $T, total: $T, next: $T) -> $T {
    return $T(lost_$R(owed.x, total.x, next.x), lost_$R(owed.y, total.y, next.y));
}

// The result may be finite although exp(z.x) is not.
fn exp_$T(z: $T) -> $T {
    let large = less_$R($R(0.69 * $BIAS), z.x) & !is_zero_$R(z.y);
    let scale = exp_$R(select(z.x, z.x * $R(0.5), large));
    if is_zero_$R(z.y) { return $T(scale, z.y); }
    if !is_nan_$R(z.x) & !is_finite_$R(z.x) & !is_finite_$R(z.y) {
        return $T(scale, select(hidden_$R($NAN), scale, signbit_$R(z.x)));
    }
    let product = scaled_$T($T(cos_$R(z.y), sin_$R(z.y)), scale);
    return select_$T(product, scaled_$T(product, scale), large);
}

/// iu

fn magnitude_$T(a: $T) -> $U { return select($U(a), $U() - $U(a), a < $T()); }

fn bitwise_count_$T(a: $T) -> u32 {
    let bits = u64(magnitude_$T(a));
    return countOneBits(u32(bits)) + countOneBits(u32(bits >> 32u));
}

fn whole_power_$T(a: $T, n: $T) -> $T {
    var result = $T(1);
    var base = a;
    for (var left = $U(n); left != $U(); left >>= 1u) {
        result *= select($T(1), base, (left & $U(1)) != $U());
        base *= base;
    }
    return result;
}

fn gcd_$T(x: $T, y: $T) -> $T {
    var a = magnitude_$T(x);
    var b = magnitude_$T(y);
    while a != $U() {
        let rest = b % a;
        b = a;
        a = rest;
    }
    return $T(b);
}

fn lcm_$T(a: $T, b: $T) -> $T {
    return $T(magnitude_$T(a) / max($U(gcd_$T(a, b)), $U(1)) * magnitude_$T(b));
}

/// i

fn add_overflows_$T(a: $T, b: $T) -> bool { return ((a ^ (a + b)) & (b ^ (a + b))) < $T(); }
fn subtract_overflows_$T(a: $T, b: $T) -> bool { return ((a ^ b) & (a ^ (a - b))) < $T(); }

fn multiply_overflows_$T(a: $T, b: $T) -> bool {
    let high = i64(upper_half_u64(u64(a), u64(b))) - ((a >> 63u) & b) - ((b >> 63u) & a);
    return high != ((a * b) >> 63u);
}

/// u

fn funnel_$T(high: $T, low: $T, by: u32) -> $T { return (high << by) | ((low >> 1u) >> (63u - by)); }

// Of a product of 128 bits.
fn upper_half_$T(a: $T, b: $T) -> $T {
    let half = 0xfffffffflu;
    let middle = (a >> 32u) * (b & half) + (((a & half) * (b & half)) >> 32u);
    let carry = ((a & half) * (b >> 32u) + (middle & half)) >> 32u;
    return (a >> 32u) * (b >> 32u) + (middle >> 32u) + carry;
}

// GPUs divide 64-bit integers slowly.
fn quotient_$T(a: $T, b: $T) -> $T {
    if ((a | b) >> 32u) == 0lu { return u64(u32(a) / u32(b)); }
    return a / b;
}
