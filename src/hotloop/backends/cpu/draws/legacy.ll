; The samplers of RandomState, which NumPy has frozen but does not export. Each rounds as NumPy's
; does, and calls the C library that NumPy calls, under names that LLVM cannot rewrite.
; The polar method makes normals in pairs. The spare one is at %bits + 56, and its flag at + 48.

declare double @numpy.random.log(double) nounwind willreturn memory(none)

declare double @numpy.random.log1p(double) nounwind willreturn memory(none)

declare double @numpy.random.exp(double) nounwind willreturn memory(none)

declare double @numpy.random.pow(double, double) nounwind willreturn memory(none)

declare i64 @numpy.random.random_geometric_search(ptr, double)

declare double @llvm.sqrt.f64(double)

declare double @llvm.ceil.f64(double)

; A point of the square, its squared length, and whether it is in the disc but not its centre.
define internal { double, double, double, i1 } @draw.polar.point(double %u, double %v) alwaysinline {
  %u2 = fmul double %u, 2.0
  %v2 = fmul double %v, 2.0
  %x = fsub double %u2, 1.0
  %y = fsub double %v2, 1.0
  %xx = fmul double %x, %x
  %yy = fmul double %y, %y
  %square = fadd double %xx, %yy
  %inside = fcmp olt double %square, 1.0
  %apart = fcmp one double %square, 0.0
  %usable = and i1 %inside, %apart
  %a = insertvalue { double, double, double, i1 } poison, double %x, 0
  %b = insertvalue { double, double, double, i1 } %a, double %y, 1
  %c = insertvalue { double, double, double, i1 } %b, double %square, 2
  %d = insertvalue { double, double, double, i1 } %c, i1 %usable, 3
  ret { double, double, double, i1 } %d
}

define internal double @draw.polar.factor(double %square) alwaysinline {
  %log = call double @numpy.random.log(double %square)
  %energy = fmul double %log, -2.0
  %ratio = fdiv double %energy, %square
  %factor = call double @llvm.sqrt.f64(double %ratio)
  ret double %factor
}

define internal double @draw.legacy.standard_normal(ptr %bits) {
  %flag = getelementptr i8, ptr %bits, i64 48
  %spare = getelementptr i8, ptr %bits, i64 56
  %has = load i32, ptr %flag
  %none = icmp eq i32 %has, 0
  br i1 %none, label %try, label %take
take:
  %kept = load double, ptr %spare
  store i32 0, ptr %flag
  store double 0.0, ptr %spare
  ret double %kept
try:
  %u = call double @draw.random(ptr %bits)
  %v = call double @draw.random(ptr %bits)
  %point = call { double, double, double, i1 } @draw.polar.point(double %u, double %v)
  %usable = extractvalue { double, double, double, i1 } %point, 3
  br i1 %usable, label %scale, label %try
scale:
  %x = extractvalue { double, double, double, i1 } %point, 0
  %y = extractvalue { double, double, double, i1 } %point, 1
  %square = extractvalue { double, double, double, i1 } %point, 2
  %factor = call double @draw.polar.factor(double %square)
  %later = fmul double %factor, %x
  %now = fmul double %factor, %y
  store i32 1, ptr %flag
  store double %later, ptr %spare
  ret double %now
}

; Takes a batch of points, no more than there are pairs to make, and keeps the usable ones without
; a branch. Their logarithms then overlap in the processor. A spare or a last value goes singly.
define internal void @draw.legacy.standard_normal.fill(ptr %bits, ptr noalias %out, i64 %count) noinline {
start:
  %levels = alloca [256 x { double, double }]
  %squares = alloca [256 x double]
  %flag = getelementptr i8, ptr %bits, i64 48
  br label %head
head:
  %made = phi i64 [ 0, %start ], [ %past_one, %one ], [ %past_pairs, %scaled ]
  %at = getelementptr double, ptr %out, i64 %made
  %left = sub i64 %count, %made
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %choose, label %done
choose:
  %has = load i32, ptr %flag
  %spare = icmp ne i32 %has, 0
  %few = icmp slt i64 %left, 8
  %singly = or i1 %spare, %few
  br i1 %singly, label %one, label %take
one:
  %single = call double @draw.legacy.standard_normal(ptr %bits)
  store double %single, ptr %at
  %past_one = add i64 %made, 1
  br label %head
take:
  %pairs = lshr i64 %left, 1
  %batch = call i64 @llvm.smin.i64(i64 %pairs, i64 256)
  %needed = shl i64 %batch, 1
  call void @draw.random.fill(ptr %bits, ptr %levels, i64 %needed)
  br label %sift
sift:
  %k = phi i64 [ 0, %take ], [ %next, %sift ]
  %kept = phi i64 [ 0, %take ], [ %now, %sift ]
  %from = getelementptr { double, double }, ptr %levels, i64 %k
  %level = load { double, double }, ptr %from
  %u = extractvalue { double, double } %level, 0
  %v = extractvalue { double, double } %level, 1
  %point = call { double, double, double, i1 } @draw.polar.point(double %u, double %v)
  %x = extractvalue { double, double, double, i1 } %point, 0
  %y = extractvalue { double, double, double, i1 } %point, 1
  %square = extractvalue { double, double, double, i1 } %point, 2
  %usable = extractvalue { double, double, double, i1 } %point, 3
  %to_y = getelementptr { double, double }, ptr %at, i64 %kept
  %to_x = getelementptr double, ptr %to_y, i64 1
  %to_square = getelementptr double, ptr %squares, i64 %kept
  store double %y, ptr %to_y
  store double %x, ptr %to_x
  store double %square, ptr %to_square
  %gain = zext i1 %usable to i64
  %now = add i64 %kept, %gain
  %next = add i64 %k, 1
  %again = icmp slt i64 %next, %batch
  br i1 %again, label %sift, label %each
each:
  %j = phi i64 [ 0, %sift ], [ %after, %scale ]
  %unscaled = icmp slt i64 %j, %now
  br i1 %unscaled, label %scale, label %scaled
scale:
  %own_square = getelementptr double, ptr %squares, i64 %j
  %own_pair = getelementptr { double, double }, ptr %at, i64 %j
  %length = load double, ptr %own_square
  %factor = call double @draw.polar.factor(double %length)
  %first = insertelement <2 x double> poison, double %factor, i64 0
  %factors = shufflevector <2 x double> %first, <2 x double> poison, <2 x i32> zeroinitializer
  %pair = load <2 x double>, ptr %own_pair, align 8
  %normals = fmul <2 x double> %pair, %factors
  store <2 x double> %normals, ptr %own_pair, align 8
  %after = add i64 %j, 1
  br label %each
scaled:
  %gained = shl i64 %now, 1
  %past_pairs = add i64 %made, %gained
  br label %head
done:
  ret void
}

define internal double @draw.legacy.standard_exponential(ptr %bits) {
  %u = call double @draw.random(ptr %bits)
  %rest = fsub double 1.0, %u
  %log = call double @numpy.random.log(double %rest)
  %value = fneg double %log
  ret double %value
}

define internal void @draw.legacy.standard_exponential.fill(ptr %bits, ptr %out, i64 %count) noinline {
start:
  call void @draw.random.fill(ptr %bits, ptr %out, i64 %count)
  br label %head
head:
  %k = phi i64 [ 0, %start ], [ %next, %change ]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %change, label %done
change:
  %at = getelementptr double, ptr %out, i64 %k
  %u = load double, ptr %at
  %rest = fsub double 1.0, %u
  %log = call double @numpy.random.log(double %rest)
  %value = fneg double %log
  store double %value, ptr %at
  %next = add i64 %k, 1
  br label %head
done:
  ret void
}

; Below a shape of 1, rejection from a Weibull; above it, the method of Marsaglia and Tsang.
define internal double @draw.legacy.standard_gamma(ptr %bits, double %shape) {
  %inverse = fdiv double 1.0, %shape
  %rest = fsub double 1.0, %shape
  %is_one = fcmp oeq double %shape, 1.0
  br i1 %is_one, label %exponential, label %not_one
exponential:
  %plain = call double @draw.legacy.standard_exponential(ptr %bits)
  ret double %plain
not_one:
  %is_zero = fcmp oeq double %shape, 0.0
  br i1 %is_zero, label %zero, label %not_zero
zero:
  ret double 0.0
not_zero:
  %is_small = fcmp olt double %shape, 1.0
  br i1 %is_small, label %small, label %large
small:
  %u = call double @draw.random(ptr %bits)
  %v = call double @draw.legacy.standard_exponential(ptr %bits)
  %near = fcmp ole double %u, %rest
  br i1 %near, label %judge, label %tail
tail:
  %above = fsub double 1.0, %u
  %share = fdiv double %above, %shape
  %log = call double @numpy.random.log(double %share)
  %y = fneg double %log
  %stretch = fmul double %shape, %y
  %far_base = fadd double %rest, %stretch
  %far_limit = fadd double %v, %y
  br label %judge
judge:
  %base = phi double [ %u, %small ], [ %far_base, %tail ]
  %limit = phi double [ %v, %small ], [ %far_limit, %tail ]
  %candidate = call double @numpy.random.pow(double %base, double %inverse)
  %accepted = fcmp ole double %candidate, %limit
  br i1 %accepted, label %small_done, label %small
small_done:
  ret double %candidate
large:
  %b = fsub double %shape, 0x3FD5555555555555 ; a third
  %ninefold = fmul double %b, 9.0
  %root = call double @llvm.sqrt.f64(double %ninefold)
  %c = fdiv double 1.0, %root
  br label %try
try:
  %x = call double @draw.legacy.standard_normal(ptr %bits)
  %cx = fmul double %c, %x
  %side = fadd double %cx, 1.0
  %flat = fcmp ole double %side, 0.0
  br i1 %flat, label %try, label %squeeze
squeeze:
  %area = fmul double %side, %side
  %cube = fmul double %area, %side
  %level = call double @draw.random(ptr %bits)
  %xx = fmul double %x, %x
  %scaled = fmul double %xx, 0.0331
  %quartic = fmul double %scaled, %xx
  %roof = fsub double 1.0, %quartic
  %under = fcmp olt double %level, %roof
  br i1 %under, label %large_done, label %exact
exact:
  %log_level = call double @numpy.random.log(double %level)
  %log_cube = call double @numpy.random.log(double %cube)
  %half = fmul double %x, 0.5
  %energy = fmul double %half, %x
  %lack = fsub double 1.0, %cube
  %gap = fadd double %lack, %log_cube
  %weighted = fmul double %b, %gap
  %bound = fadd double %energy, %weighted
  %below = fcmp olt double %log_level, %bound
  br i1 %below, label %large_done, label %try
large_done:
  %value = fmul double %b, %cube
  ret double %value
}

; Johnk's method if neither shape is above 1, in logarithms where both powers underflow.
define internal double @draw.legacy.beta(ptr %bits, double %a, double %b) {
  %small_a = fcmp ole double %a, 1.0
  %small_b = fcmp ole double %b, 1.0
  %small = and i1 %small_a, %small_b
  br i1 %small, label %try, label %gammas
gammas:
  %first = call double @draw.legacy.standard_gamma(ptr %bits, double %a)
  %second = call double @draw.legacy.standard_gamma(ptr %bits, double %b)
  %both = fadd double %first, %second
  %share = fdiv double %first, %both
  ret double %share
try:
  %u = call double @draw.random(ptr %bits)
  %v = call double @draw.random(ptr %bits)
  %inverse_a = fdiv double 1.0, %a
  %inverse_b = fdiv double 1.0, %b
  %x = call double @numpy.random.pow(double %u, double %inverse_a)
  %y = call double @numpy.random.pow(double %v, double %inverse_b)
  %sum = fadd double %x, %y
  %accepted = fcmp ole double %sum, 1.0
  br i1 %accepted, label %divide, label %try
divide:
  %usable = fcmp ogt double %sum, 0.0
  br i1 %usable, label %plain, label %tiny
plain:
  %ratio = fdiv double %x, %sum
  ret double %ratio
tiny:
  %log_u = call double @numpy.random.log(double %u)
  %log_v = call double @numpy.random.log(double %v)
  %log_x = fdiv double %log_u, %a
  %log_y = fdiv double %log_v, %b
  %x_leads = fcmp ogt double %log_x, %log_y
  %larger = select i1 %x_leads, double %log_x, double %log_y
  %near_x = fsub double %log_x, %larger
  %near_y = fsub double %log_y, %larger
  %exp_x = call double @numpy.random.exp(double %near_x)
  %exp_y = call double @numpy.random.exp(double %near_y)
  %total = fadd double %exp_x, %exp_y
  %log_total = call double @numpy.random.log(double %total)
  %log_ratio = fsub double %near_x, %log_total
  %value = call double @numpy.random.exp(double %log_ratio)
  ret double %value
}

define internal double @draw.legacy.lognormal(ptr %bits, double %mean, double %sigma) {
  %z = call double @draw.legacy.standard_normal(ptr %bits)
  %scaled = fmul double %sigma, %z
  %normal = fadd double %mean, %scaled
  %value = call double @numpy.random.exp(double %normal)
  ret double %value
}

define internal double @draw.legacy.chisquare(ptr %bits, double %df) {
  %half = fdiv double %df, 2.0
  %gamma = call double @draw.legacy.standard_gamma(ptr %bits, double %half)
  %value = fmul double %gamma, 2.0
  ret double %value
}

define internal double @draw.legacy.standard_t(ptr %bits, double %df) {
  %half = fdiv double %df, 2.0
  %z = call double @draw.legacy.standard_normal(ptr %bits)
  %gamma = call double @draw.legacy.standard_gamma(ptr %bits, double %half)
  %root = call double @llvm.sqrt.f64(double %half)
  %above = fmul double %root, %z
  %below = call double @llvm.sqrt.f64(double %gamma)
  %value = fdiv double %above, %below
  ret double %value
}

define internal double @draw.legacy.standard_cauchy(ptr %bits) {
  %above = call double @draw.legacy.standard_normal(ptr %bits)
  %below = call double @draw.legacy.standard_normal(ptr %bits)
  %value = fdiv double %above, %below
  ret double %value
}

define internal double @draw.legacy.weibull(ptr %bits, double %a) {
  %is_zero = fcmp oeq double %a, 0.0
  br i1 %is_zero, label %zero, label %other
zero:
  ret double 0.0
other:
  %e = call double @draw.legacy.standard_exponential(ptr %bits)
  %inverse = fdiv double 1.0, %a
  %value = call double @numpy.random.pow(double %e, double %inverse)
  ret double %value
}

define internal double @draw.legacy.pareto(ptr %bits, double %a) {
  %e = call double @draw.legacy.standard_exponential(ptr %bits)
  %share = fdiv double %e, %a
  %grown = call double @numpy.random.exp(double %share)
  %value = fsub double %grown, 1.0
  ret double %value
}

define internal double @draw.log_rest(ptr %bits) alwaysinline {
  %u = call double @draw.random(ptr %bits)
  %negated = fneg double %u
  %log = call double @numpy.random.log1p(double %negated)
  ret double %log
}

define internal double @draw.legacy.rayleigh(ptr %bits, double %scale) {
  %log = call double @draw.log_rest(ptr %bits)
  %energy = fmul double %log, -2.0
  %root = call double @llvm.sqrt.f64(double %energy)
  %value = fmul double %scale, %root
  ret double %value
}

define internal i64 @draw.legacy.geometric(ptr %bits, double %p) {
  %likely = fcmp oge double %p, 0x3FD5555555555555 ; a third
  br i1 %likely, label %search, label %invert
search:
  %found = call i64 @numpy.random.random_geometric_search(ptr %bits, double %p)
  ret i64 %found
invert:
  %log = call double @draw.log_rest(ptr %bits)
  %q = fsub double 1.0, %p
  %log_q = call double @numpy.random.log(double %q)
  %ratio = fdiv double %log, %log_q
  %whole = call double @llvm.ceil.f64(double %ratio)
  %rough = fptosi double %whole to i64
  %value = freeze i64 %rough
  ret i64 %value
}
