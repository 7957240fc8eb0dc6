"""Every threshold that lowering and scheduling use. Costs are in `Primitive.cost` units."""

# Fusion.
RECOMPUTE = 40  # extra cost per element that is cheaper than storing an array and reading it back
RECOMPUTE_IN_CACHE = 20  # the same, where tiling will keep the array in the cache
RECOMPUTE_BROADCAST = 2  # the same, for an array that its reader stretches
RECOMPUTE_SERIAL = 12  # most cost fused into a loop that runs one element at a time
MOST_COPIES = 12  # places that compute one array
DEEPEST_CHAIN = 100  # operations fused in a row
MOST_STORES = 8  # of kernels merged into one
MOST_FOLDS = 4  # that share a loop
MOST_MERGED_NODES = 400
PEELED_EXTENT = 8  # of a stencil's rows, from which their ends get loops of their own

# Loops that the user wrote.
MOST_ACCESSES = 400  # in a loop whose dependences are worked out
CHOICE_COST = 4  # of both sides of an `if`, up to which it is best without a branch
LEAST_TRIPS = 16  # that fill vectors, or keep all threads busy
LEAST_TRIPS_INSIDE = 4  # of a loop that moves inside a kernel
REPEATED_COST = 30  # of that loop's own scalars, up to which they never keep it outside
CACHED_ELEMENTS = 1 << 16  # of a matrix that can be walked in any order
SERIAL_PER_LAUNCH = 8  # steps of one GPU thread that cost as much as a launch
TASK_WORK = 40_000  # typical cost from which a loop is prepared for threads
TASK_BYTES = 1 << 20  # of the arrays that each such thread has to itself

# Tiles of rows, through which a band of nests goes together.
TILED_BYTES = 4 << 20  # that a band touches, from which it is tiled
TILED_TRAFFIC = 0.8  # the most that may be left of its traffic to memory
BAND_BYTES = 256 << 10  # that one tile touches
MOST_STAGES = 200
MOST_OVERLAP = 6  # rows that a tile computes beyond its own
ROWS_PER_OVERLAP = 4  # of a tile, for each such row
LEAST_TILES = 8
COLUMN_PARTS = 16  # partial results of a fold down the columns

# Tiles that go through many time steps.
LEAST_STEPS = 4  # that a typical tile must have room for
MOST_STEPS = 64
LEAST_STEP_WORK = 12_000  # of one step
MOST_STEP_NODES = 120  # outside its kernels
MOST_STEP_ARRAYS = 2  # that it makes, and that then all last as long as the loop
STEP_BYTES = 640 << 10  # that one tile touches
MOST_STEP_ROWS = 2048  # of a tile, so that one of single elements fits the first cache
LEAST_STEP_TILES = 4
STEP_TILES_A_THREAD = 4
SPLIT_STEP_BYTES = 32 << 10  # of all the arrays, below which they are one tile

# Axes of constant length.
UNROLLED_FOLD = 8  # terms of a fold in a kernel
MOST_UNROLLED_NESTS = 128  # of a program; with more, they stay functions, and equal ones are shared
UNROLLED_NODES = 200  # in all copies of a body

# Buffers.
STACK_BYTES = 512  # of one array of constant size
LARGE_BYTES = 1 << 20  # of an array whose memory is worth sparing
PAGED_BYTES = 128 << 10  # of one that malloc may give back to the system after each call
REUSED_BYTES = 1 << 16  # of one of NumPy's arrays that a loop keeps for its next trips
HUGE_PAGE_BYTES = 4 << 20  # of one in scratch memory that asks for huge pages, as NumPy's would
SCRATCH_SLOTS = 64  # arrays in scratch memory at once; any more come from NumPy
SCRATCH_KEPT_BYTES = 256 << 20  # per concurrent call, between calls

# Draws.
MOST_LOCKS = 4  # of generators that a program holds at once
DRAW_COST = 32  # of one element

# Products.
SMALL_PRODUCT = 2048  # multiplications up to which loops beat a call of BLAS
FUSED_MULTIPLICATIONS = (
    384  # on a CPU, that fusing may slow for each element that it does not store
)
CUDA_FUSED_MULTIPLICATIONS = 256
CUDA_FUSED_WORK = 1 << 28  # multiplications, for a product to be worth a Triton kernel
ROWS_WORTH_A_COPY = 1024  # of a float32 product on CUDA, to transpose its right factor first
LONGEST_PROJECTION = 1024  # terms in a plainly spelled projection's sum, for a GPU to fuse it
LONGEST_EPILOGUE = 40  # operations
PROLOGUE_COST = 16  # of a factor's element, which is computed once for each panel
EPILOGUE_INPUT_COST = 40
SUM_AS_PRODUCT = 1 << 16  # multiplications from which a sum of products is tiled as a product
SUM_AS_PRODUCT_IN_LOOP = 1 << 22  # below which the loop had better become a kernel
SCALED_BY_BLAS = 1 << 24  # multiplications from which BLAS, given scalar factors, beats a kernel
OUTRUN_WORK = 1 << 17  # multiplications, from which a kernel is made to beat a narrow BLAS
OUTRUN_COLUMNS = 16  # that it needs for that
OUTRUN_ALONE = 1 << 22  # multiplications up to which it does so on one thread
OUTRUN_TOTALS = 1 << 17  # from which it has enough tasks for several
FEW_ROWS = 8  # for which the right factor is streamed where it lies
STREAMED_ELEMENTS = 1 << 17  # of that factor, from which this beats BLAS
STREAMED_STRETCH = 16
BATCH_TRIPS = 64  # whose matrix-vector products become one product
NARROWEST_BATCH = 32  # trips, columns and terms
NARROWEST_PRODUCT = 4  # rows and columns that it has to have
PRODUCT_STRETCH = 256  # terms of the sum for which a panel is filled
PRODUCT_PANEL_BYTES = 1024  # of a panel's row
PRODUCT_ROWS = 48  # of a task that reuses the panel of the one before
PRODUCT_TOTALS = 256 << 10  # bytes, of the totals of a task that does not
PRODUCT_CHUNKS = 4  # for each thread

# Schedules.
UNKNOWN_EXTENT = 64  # assumed where nothing is known of a size
INLINED_ELEMENTS = 16  # of a kernel so short that calling it would show
INLINED_WORK = 1000  # the same, of a fold in a loop
MOST_DIRECT_CALLS = 64  # of nests in one program; the rest take a few nanoseconds longer to start
OPTIMIZED_HOST = 4000  # nodes outside nests, from which only the kernels are optimised
OPTIMIZED_TEXT = 200_000  # characters of LLVM IR from which level 2 is too slow; level 3 allows 5×
ACCUMULATORS = 4  # vectors that a fold keeps, to hide the latency of its operation
PAIRWISE_RUN = 32  # additions into one accumulator before its sum is set aside
LEAST_SEARCH = 4096  # terms of a fold such as `any`, from which it stops once it knows its result
TILE_BYTES = 16384  # of the accumulators of a fold down the columns
TILE_ROWS = 8  # rows that such a fold takes in one pass over its accumulators
JAM = 4  # rows that share the loop of a fold
JAM_LENGTH = 512  # of the rows for which that pays, if the lanes run along them
JAMMED_NODES = 32  # of a body that is worth copying several times
MASKED_NODES = 40  # of a body from which every vector is masked, so that one copy serves
MASKED_VECTORS = 8  # in a row, up to which that is so even where masks are slow
ALIGNED_VECTORS = 16  # in a row, from which its stores are aligned to cache lines
STREAMED_BYTES = 64 << 20  # from which they bypass the cache; the tuner tries it from an eighth
NODES_PER_DIVISION = 16  # in a body, under which the divider sets the pace
NEAR_BYTES = 32  # between elements, up to which loading all between and picking some is faster
CROSSWISE_JAM = 8  # rows at a time, of a kernel that walks down some array's columns
GATHERED_LANES = 4  # of a vector whose elements are loaded one by one
PARALLEL_WORK = 150_000  # cost from which a kernel is worth sharing among threads
MOST_CHUNKS = 64
RELEASE_GIL_WORK = 2_000_000
POLL_WORK = 1 << 28  # of loops, between two looks for Ctrl-C
LOOK_WORK = 1 << 30  # the same, of a kernel
