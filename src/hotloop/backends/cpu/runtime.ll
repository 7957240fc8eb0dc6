; What generated programs call: the GIL, references, arrays and scratch memory.
; A program's state is four words: its saved thread state, or null while it holds the GIL; its
; scratch; and two that launch.ll describes.

%Array = type { [$header x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }
%Dtype = type { [$header x i8], ptr, i8, i8, i8, i8, i32, i64, i64, i64, ptr }
%Scratch = type { ptr, i64, [$scratch_slots x { ptr, i64 }] } ; next spare, bytes, buffers

@spare_scratch = internal global ptr null ; guarded by the GIL
@_Py_NoneStruct = external global i8
@PyArray_Type = external global i8

declare ptr @PyArray_DescrFromType(i32)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyArray_Scalar(ptr, ptr, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare ptr @PyCell_Get(ptr)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare ptr @PyErr_NoMemory()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare ptr @PyFunction_GetClosure(ptr)
declare ptr @PyFunction_GetGlobals(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyMem_RawCalloc(i64, i64)
declare void @PyMem_RawFree(ptr)
declare ptr @PyMem_RawMalloc(i64)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)

define void @hotloop_hold(ptr %state) {
  %saved = load ptr, ptr %state
  %held = icmp eq ptr %saved, null
  br i1 %held, label %done, label %take
take:
  call void @PyEval_RestoreThread(ptr %saved)
  store ptr null, ptr %state
  br label %done
done:
  ret void
}

define void @hotloop_release(ptr %state) {
  %saved = load ptr, ptr %state
  %held = icmp eq ptr %saved, null
  br i1 %held, label %give, label %done
give:
  %thread = call ptr @PyEval_SaveThread()
  store ptr %thread, ptr %state
  br label %done
done:
  ret void
}

; False if a signal handler has raised.
define i1 @hotloop_poll(ptr %state) {
  call void @hotloop_hold(ptr %state)
  %status = call i32 @PyErr_CheckSignals()
  call void @hotloop_release(ptr %state)
  %ok = icmp eq i32 %status, 0
  ret i1 %ok
}

define void @hotloop_retain(ptr %state, ptr %object) {
  call void @hotloop_hold(ptr %state)
  call void @Py_IncRef(ptr %object)
  ret void
}

define void @hotloop_replace(ptr %state, ptr %slot, ptr %object) {
  %old = load ptr, ptr %slot
  store ptr %object, ptr %slot
  call void @hotloop_hold(ptr %state)
  call void @Py_DecRef(ptr %old)
  ret void
}

; A new reference to an object, or to None for null.
define ptr @hotloop_reference(ptr %object) {
  %absent = icmp eq ptr %object, null
  %chosen = select i1 %absent, ptr @_Py_NoneStruct, ptr %object
  call void @Py_IncRef(ptr %chosen)
  ret ptr %chosen
}

define void @hotloop_finish(ptr %state, ptr %slots, i64 %count) {
start:
  call void @hotloop_hold(ptr %state)
  br label %head
head:
  %k = phi i64 [ 0, %start ], [ %next, %drop ]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %drop, label %dropped
drop:
  %slot = getelementptr ptr, ptr %slots, i64 %k
  %object = load ptr, ptr %slot
  call void @Py_DecRef(ptr %object)
  %next = add i64 %k, 1
  br label %head
dropped:
  %field = getelementptr ptr, ptr %state, i64 1
  %scratch = load ptr, ptr %field
  %none = icmp eq ptr %scratch, null
  br i1 %none, label %done, label %weigh
weigh:
  %total = getelementptr %Scratch, ptr %scratch, i64 0, i32 1
  %bytes = load i64, ptr %total
  %heavy = icmp sgt i64 %bytes, $scratch_kept
  br i1 %heavy, label %free, label %keep
free:
  %j = phi i64 [ 0, %weigh ], [ %after, %free ]
  %entry = getelementptr %Scratch, ptr %scratch, i64 0, i32 2, i64 %j
  %memory = load ptr, ptr %entry
  call void @PyMem_RawFree(ptr %memory)
  store { ptr, i64 } zeroinitializer, ptr %entry
  store i64 0, ptr %total
  %after = add i64 %j, 1
  %again = icmp slt i64 %after, $scratch_slots
  br i1 %again, label %free, label %keep
keep:
  %spare = load ptr, ptr @spare_scratch
  store ptr %spare, ptr %scratch
  store ptr %scratch, ptr @spare_scratch
  br label %done
done:
  ret void
}

define void @hotloop_take_scratch(ptr %state) {
  %field = getelementptr ptr, ptr %state, i64 1
  %spare = load ptr, ptr @spare_scratch
  %none = icmp eq ptr %spare, null
  br i1 %none, label %make, label %reuse
reuse:
  %next = load ptr, ptr %spare
  store ptr %next, ptr @spare_scratch
  store ptr %spare, ptr %field
  ret void
make:
  %end = getelementptr %Scratch, ptr null, i64 1
  %size = ptrtoint ptr %end to i64
  %made = call ptr @PyMem_RawCalloc(i64 1, i64 %size)
  store ptr %made, ptr %field
  ret void
}

; Linux's `madvise`, if NumPy uses it for its own large arrays.
@hotloop_madvise = global ptr null

define internal void @ask_for_huge_pages(ptr %memory, i64 %bytes) {
start:
  %madvise = load ptr, ptr @hotloop_madvise
  %present = icmp ne ptr %madvise, null
  %large = icmp uge i64 %bytes, $huge_bytes
  %wanted = and i1 %present, %large
  br i1 %wanted, label %ask, label %done
ask:
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %padding = and i64 %negated, 4095
  %page = getelementptr i8, ptr %memory, i64 %padding
  %length = sub i64 %bytes, %padding
  call i32 %madvise(ptr %page, i64 %length, i32 14)  ; MADV_HUGEPAGE
  br label %done
done:
  ret void
}

; Memory for one array, aligned to a cache line, or null with MemoryError set.
define ptr @hotloop_scratch(ptr %state, i64 %slot, i64 %bytes) {
start:
  %field = getelementptr ptr, ptr %state, i64 1
  %scratch = load ptr, ptr %field
  %absent = icmp eq ptr %scratch, null
  %absurd = icmp ugt i64 %bytes, 1152921504606846976
  %hopeless = or i1 %absent, %absurd
  br i1 %hopeless, label %fail, label %look
look:
  %entry = getelementptr %Scratch, ptr %scratch, i64 0, i32 2, i64 %slot
  %room = getelementptr { ptr, i64 }, ptr %entry, i64 0, i32 1
  %old = load ptr, ptr %entry
  %capacity = load i64, ptr %room
  %needed = add i64 %bytes, 64
  %fits = icmp sle i64 %needed, %capacity
  br i1 %fits, label %done, label %grow
grow:
  call void @PyMem_RawFree(ptr %old)
  %new = call ptr @PyMem_RawMalloc(i64 %needed)
  %failed = icmp eq ptr %new, null
  %gained = select i1 %failed, i64 0, i64 %needed
  store ptr %new, ptr %entry
  store i64 %gained, ptr %room
  %total = getelementptr %Scratch, ptr %scratch, i64 0, i32 1
  %before = load i64, ptr %total
  %change = sub i64 %gained, %capacity
  %sum = add i64 %before, %change
  store i64 %sum, ptr %total
  br i1 %failed, label %fail, label %grown
grown:
  call void @ask_for_huge_pages(ptr %new, i64 %needed)
  br label %done
done:
  %memory = phi ptr [ %old, %look ], [ %new, %grown ]
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %padding = and i64 %negated, 63
  %aligned = getelementptr i8, ptr %memory, i64 %padding
  ret ptr %aligned
fail:
  call void @hotloop_hold(ptr %state)
  %null = call ptr @PyErr_NoMemory()
  ret ptr null
}

define ptr @hotloop_global(ptr %function, ptr %name) {
start:
  %globals = call ptr @PyFunction_GetGlobals(ptr %function)
  %global = call ptr @PyDict_GetItemWithError(ptr %globals, ptr %name)
  %absent = icmp eq ptr %global, null
  br i1 %absent, label %builtin, label %done
builtin:
  %field = getelementptr i8, ptr %function, i64 $function_builtins
  %builtins = load ptr, ptr %field
  %other = call ptr @PyDict_GetItemWithError(ptr %builtins, ptr %name)
  br label %done
done:
  %found = phi ptr [ %global, %start ], [ %other, %builtin ]
  call void @Py_IncRef(ptr %found)
  ret ptr %found
}

define ptr @hotloop_cell(ptr %function, i64 %index) {
  %cells = call ptr @PyFunction_GetClosure(ptr %function)
  %cell = call ptr @PyTuple_GetItem(ptr %cells, i64 %index)
  %content = call ptr @PyCell_Get(ptr %cell)
  ret ptr %content
}

define i1 @hotloop_equals(ptr %a, ptr %b) {
  %status = call i32 @PyObject_RichCompareBool(ptr %a, ptr %b, i32 2)
  %failed = icmp slt i32 %status, 0
  br i1 %failed, label %clear, label %done
clear:
  call void @PyErr_Clear()
  br label %done
done:
  %equal = icmp eq i32 %status, 1
  ret i1 %equal
}

define i64 @hotloop_integer(ptr %state, ptr %object, ptr %overflow) {
  call void @hotloop_hold(ptr %state)
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  ret i64 %value
}

; Whether an array has this type and rank, is aligned, in native order, and steps by whole items.
define i1 @hotloop_accepts(ptr %array, i32 %number, i32 %rank, i1 %writeable) {
start:
  %fields = load %Array, ptr %array
  %have_rank = extractvalue %Array %fields, 2
  %strides = extractvalue %Array %fields, 4
  %descr = extractvalue %Array %fields, 6
  %flags = extractvalue %Array %fields, 7
  %dtype = load %Dtype, ptr %descr
  %order = extractvalue %Dtype %dtype, 4
  %have_number = extractvalue %Dtype %dtype, 6
  %itemsize = extractvalue %Dtype %dtype, 8
  %metadata = extractvalue %Dtype %dtype, 10
  %relevant = and i32 %flags, 1280 ; aligned, writeable
  %wanted = select i1 %writeable, i32 1280, i32 256
  %a = icmp eq i32 %have_rank, %rank
  %b = icmp eq i32 %have_number, %number
  %c = icmp ne i8 %order, $foreign_order
  %d = icmp eq i32 %relevant, %wanted
  %ab = and i1 %a, %b
  %cd = and i1 %c, %d
  %abcd = and i1 %ab, %cd
  br i1 %abcd, label %typed, label %no
typed:
  %plain = icmp eq ptr %metadata, null
  %mask = sub i64 %itemsize, 1
  br i1 %plain, label %head, label %no
head:
  %k = phi i32 [ 0, %typed ], [ %next, %step ]
  %more = icmp slt i32 %k, %rank
  br i1 %more, label %step, label %yes
step:
  %at = getelementptr i64, ptr %strides, i32 %k
  %stride = load i64, ptr %at
  %odd = and i64 %stride, %mask
  %whole = icmp eq i64 %odd, 0
  %next = add i32 %k, 1
  br i1 %whole, label %head, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define ptr @hotloop_new_array(ptr %state, ptr %slot, i32 %number, i32 %rank, ptr %shape) {
  call void @hotloop_replace(ptr %state, ptr %slot, ptr null)
  %descr = call ptr @PyArray_DescrFromType(i32 %number)
  %array = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %descr, i32 %rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  store ptr %array, ptr %slot
  ret ptr %array
}

; The same, for a loop. Two spare slots keep the last small arrays that were made here, and one
; that nothing else holds any more serves again.
define ptr @hotloop_recycled_array(ptr %state, ptr %slot, i32 %number, i32 %rank, ptr %shape, ptr %spares, i64 %bytes) {
start:
  call void @hotloop_replace(ptr %state, ptr %slot, ptr null)
  %other = getelementptr ptr, ptr %spares, i64 1
  %older = load ptr, ptr %other
  %newer = load ptr, ptr %spares
  store ptr %newer, ptr %other
  store ptr %older, ptr %spares
  %absent = icmp eq ptr %older, null
  br i1 %absent, label %make, label %count
count:
  %references = load i64, ptr %older
  %alone = icmp eq i64 %references, 1
  %field = getelementptr %Array, ptr %older, i64 0, i32 3
  %lengths = load ptr, ptr %field
  br i1 %alone, label %head, label %make
head:
  %k = phi i32 [ 0, %count ], [ %next, %axis ]
  %more = icmp slt i32 %k, %rank
  br i1 %more, label %axis, label %reuse
axis:
  %p = getelementptr i64, ptr %shape, i32 %k
  %q = getelementptr i64, ptr %lengths, i32 %k
  %wanted = load i64, ptr %p
  %had = load i64, ptr %q
  %same = icmp eq i64 %wanted, %had
  %next = add i32 %k, 1
  br i1 %same, label %head, label %make
reuse:
  call void @Py_IncRef(ptr %older)
  store ptr %older, ptr %slot
  ret ptr %older
make:
  %array = call ptr @hotloop_new_array(ptr %state, ptr %slot, i32 %number, i32 %rank, ptr %shape)
  %small = icmp ule i64 %bytes, $reused_bytes
  %kept = select i1 %small, ptr %array, ptr null
  call void @Py_IncRef(ptr %kept)
  call void @hotloop_replace(ptr %state, ptr %spares, ptr %kept)
  ret ptr %array
}

; Mode 0 gives the owner itself if the view is all of it; 1 a new view; 2 a read-only one;
; 3 is as 0 for an owner that cannot be written, and else as 2.
define ptr @hotloop_box_array(ptr %owner, ptr %data, i32 %number, i32 %rank, ptr %shape, ptr %strides, i32 %mode) {
start:
  %absent = icmp eq ptr %owner, null
  br i1 %absent, label %same, label %look
look:
  %fields = load %Array, ptr %owner
  %have_data = extractvalue %Array %fields, 1
  %have_rank = extractvalue %Array %fields, 2
  %have_shape = extractvalue %Array %fields, 3
  %have_strides = extractvalue %Array %fields, 4
  %descr = extractvalue %Array %fields, 6
  %at_number = getelementptr %Dtype, ptr %descr, i64 0, i32 6
  %have_number = load i32, ptr %at_number
  %have_flags = extractvalue %Array %fields, 7
  %writeable = and i32 %have_flags, 1024
  %is_fixed = icmp eq i32 %writeable, 0
  %other_mode = select i1 %is_fixed, i32 3, i32 0
  %first = icmp eq i32 %mode, 0
  %second = icmp eq i32 %mode, %other_mode
  %a = or i1 %first, %second
  %b = icmp eq ptr %have_data, %data
  %c = icmp eq i32 %have_rank, %rank
  %d = icmp eq i32 %have_number, %number
  %ab = and i1 %a, %b
  %cd = and i1 %c, %d
  %abcd = and i1 %ab, %cd
  br i1 %abcd, label %head, label %view
head:
  %k = phi i32 [ 0, %look ], [ %next, %axis ]
  %agree = phi i1 [ true, %look ], [ %still, %axis ]
  %empty = phi i1 [ false, %look ], [ %now_empty, %axis ]
  %more = icmp slt i32 %k, %rank
  br i1 %more, label %axis, label %compared
axis:
  %p = getelementptr i64, ptr %shape, i32 %k
  %q = getelementptr i64, ptr %have_shape, i32 %k
  %r = getelementptr i64, ptr %strides, i32 %k
  %s = getelementptr i64, ptr %have_strides, i32 %k
  %length = load i64, ptr %p
  %have_length = load i64, ptr %q
  %stride = load i64, ptr %r
  %have_stride = load i64, ptr %s
  %single = icmp eq i64 %length, 1
  %zero = icmp eq i64 %length, 0
  %same_stride = icmp eq i64 %stride, %have_stride
  %steps = or i1 %single, %same_stride
  %still = and i1 %agree, %steps
  %now_empty = or i1 %empty, %zero
  %same_length = icmp eq i64 %length, %have_length
  %next = add i32 %k, 1
  br i1 %same_length, label %head, label %view
compared:
  %whole = or i1 %agree, %empty
  br i1 %whole, label %same, label %view
same:
  %reference = call ptr @hotloop_reference(ptr %owner)
  ret ptr %reference
view:
  %new_descr = call ptr @PyArray_DescrFromType(i32 %number)
  %read_only = icmp uge i32 %mode, 2
  %flags = select i1 %read_only, i32 0, i32 1024
  %array = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %new_descr, i32 %rank, ptr %shape, ptr %strides, ptr %data, i32 %flags, ptr null)
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %done, label %adopt
adopt:
  call void @Py_IncRef(ptr %owner)
  %status = call i32 @PyArray_SetBaseObject(ptr %array, ptr %owner)
  br label %done
done:
  ret ptr %array
}

define ptr @hotloop_box_scalar(ptr %value, i32 %number) {
  %descr = call ptr @PyArray_DescrFromType(i32 %number)
  %scalar = call ptr @PyArray_Scalar(ptr %value, ptr %descr, ptr null)
  call void @Py_DecRef(ptr %descr)
  ret ptr %scalar
}

; Takes over the references. Null if any of them is, or if memory runs out.
define ptr @hotloop_tuple(ptr %items, i64 %count) {
start:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %made = icmp ne ptr %tuple, null
  %fields = getelementptr i8, ptr %tuple, i64 $tuple_items
  br i1 %made, label %head, label %failed
head:
  %k = phi i64 [ 0, %start ], [ %next, %fill ]
  %whole = phi i1 [ true, %start ], [ %still, %fill ]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %fill, label %filled
fill:
  %from = getelementptr ptr, ptr %items, i64 %k
  %to = getelementptr ptr, ptr %fields, i64 %k
  %item = load ptr, ptr %from
  store ptr %item, ptr %to
  %present = icmp ne ptr %item, null
  %still = and i1 %whole, %present
  %next = add i64 %k, 1
  br label %head
filled:
  br i1 %whole, label %done, label %failed
done:
  ret ptr %tuple
failed:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
}

; A new reference to an item of what a call has returned, if that is a tuple.
define ptr @hotloop_part(ptr %result, i1 %is_tuple, i64 %index) {
  br i1 %is_tuple, label %take, label %none
take:
  %item = call ptr @PyTuple_GetItem(ptr %result, i64 %index)
  call void @Py_IncRef(ptr %item)
  ret ptr %item
none:
  ret ptr null
}
