/* Memory for large outputs, as a NumPy allocator; a part of entry.c.
 *
 * malloc hands a large block back to the system when it is freed, so that each call would fault every page
 * of its outputs in again. This allocator keeps a few, and starts each array on a cache line. NumPy calls
 * it with the GIL held.
 */
#include <sys/mman.h>

enum {
    LARGE_BYTES = 16 << 10, /* smaller outputs come from NumPy's own allocator */
    MAX_SPARE_BLOCKS = 32,
    MAX_SPARE_BYTES = 256 << 20,
    LINE_BYTES = 64,
    PAGE_BYTES = 4096,
    HUGE_PAGE_BYTES = 2 << 20
};

/* A copy lies just before each array's data. */
typedef struct {
    char *memory;
    size_t capacity;
} block;

static block spares[MAX_SPARE_BLOCKS]; /* the oldest first */
static int spare_count;
static size_t spare_bytes;
static int next_line; /* the line of a page on which the next array is to start */

static block remove_spare(int index)
{
    block spare = spares[index];
    memmove(&spares[index], &spares[index + 1], (size_t)(--spare_count - index) * sizeof(block));
    spare_bytes -= spare.capacity;
    return spare;
}

static block find_block(size_t size)
{
    for (int index = spare_count - 1; index >= 0; index--)
        if (spares[index].capacity >= size && spares[index].capacity - size <= size / 4)
            return remove_spare(index);

    void *memory;
    int huge = size >= HUGE_PAGE_BYTES;
    while (posix_memalign(&memory, huge ? HUGE_PAGE_BYTES : PAGE_BYTES, size + PAGE_BYTES) != 0) {
        if (!spare_count)
            return (block){NULL, 0};
        free(remove_spare(0).memory);
    }
#ifdef MADV_HUGEPAGE
    if (huge)
        madvise(memory, size, MADV_HUGEPAGE);
#endif
    return (block){memory, size};
}

static void *recycling_malloc(void *context, size_t size)
{
    block found = find_block(size);
    if (!found.memory)
        return NULL;
    block *data = (block *)(found.memory + (next_line ? next_line * LINE_BYTES : PAGE_BYTES));
    data[-1] = found;
    return data;
}

static void recycling_free(void *context, void *data, size_t size)
{
    if (!data)
        return;
    block freed = ((block *)data)[-1];
    if (freed.capacity > MAX_SPARE_BYTES) {
        free(freed.memory);
        return;
    }
    while (spare_count == MAX_SPARE_BLOCKS || spare_bytes + freed.capacity > MAX_SPARE_BYTES)
        free(remove_spare(0).memory);
    spares[spare_count++] = freed;
    spare_bytes += freed.capacity;
}

static void *recycling_calloc(void *context, size_t count, size_t size)
{
    void *data = recycling_malloc(context, count * size);
    return data ? memset(data, 0, count * size) : NULL;
}

static void *recycling_realloc(void *context, void *old, size_t size)
{
    void *data = recycling_malloc(context, size);
    if (data && old) {
        size_t capacity = ((block *)old)[-1].capacity;
        memcpy(data, old, size < capacity ? size : capacity);
        recycling_free(context, old, capacity);
    }
    return data;
}

static PyDataMem_Handler recycling_handler = {
    "symop_recycling", 1, {NULL, recycling_malloc, recycling_calloc, recycling_realloc, recycling_free}};
static PyObject *recycling_capsule;

/* A load waits for an earlier store whose address has the same low 12 bits, so arrays that one loop walks
 * together should start far apart within a page. `taken` has a bit for each line that an array starts on. */
static u64 line_of(const void *data)
{
    return (u64)1 << (size_t)data % PAGE_BYTES / LINE_BYTES;
}

static int farthest_line(u64 taken)
{
    if (!taken) /* well clear of malloc's large blocks, which start on line 0 */
        return 16 + (next_line + 11) % 32;
    for (u64 wider; ~(wider = taken | taken << 1 | taken >> 63 | taken >> 1 | taken << 63);)
        taken = wider;
    return ~taken ? __builtin_ctzll(~taken) : 0;
}

static PyObject *new_array(PyArray_Descr *dtype, int ndim, const npy_intp *shape)
{
    Py_INCREF(dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, NULL, NULL, 0, NULL);
    if (!array && PyErr_ExceptionMatches(PyExc_ValueError))
        PyErr_SetString(PyExc_MemoryError, "an array in this call is too large for the address space");
    return array;
}

static int is_large(PyArray_Descr *dtype, int ndim, const npy_intp *shape)
{
    size_t bytes = (size_t)PyDataType_ELSIZE(dtype); /* if this wraps, NumPy refuses the shape anyway */
    for (int axis = 0; axis < ndim; axis++)
        bytes *= (size_t)shape[axis];
    return bytes >= LARGE_BYTES;
}

static PyObject *new_large_array(PyArray_Descr *dtype, int ndim, const npy_intp *shape, u64 taken)
{
    PyObject *usual = PyDataMem_SetHandler(recycling_capsule), *type, *error, *traceback;
    if (!usual)
        return NULL;
    next_line = farthest_line(taken);
    PyObject *array = new_array(dtype, ndim, shape);
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(usual));
    Py_DECREF(usual);
    PyErr_Restore(type, error, traceback);
    return array;
}
