/* One call of a program: arguments, locks, outputs and workspace; a part of entry.c. */

_Static_assert(sizeof(npy_intp) == sizeof(i64), "shapes are passed to NumPy as they are");

/* Below this many operations a call keeps the GIL: winning it back from a busy thread takes milliseconds. */
enum { LONG_WORK = 1 << 18 };
enum { SINGLE, LIST, TUPLE };
enum { VERSION, HOLDERS }; /* positions in Cell.counters */

typedef int (*phase)(so_call *call);

/* An input, cell, constant or output. Its objects are borrowed from Entry.arguments. */
typedef struct {
    PyArray_Descr *dtype;
    int ndim, written;
    PyObject **array; /* a cell's `array` slot */
    i64 *counters;    /* a cell's */
    void *data;       /* a constant's */
} operand;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *arguments; /* the constructor's, which keep all that is borrowed alive */
    PyObject *lock_order, *workspaces, *explain, *on_main_thread;
    PyObject *fork_gate, *writing; /* see symop/graph/forks.py; `writing` is None if no cell is written */
    phase plan, run;
    const so_runtime *runtime, *blas_runtime;
    i64 blas_work;
    int form;
    Py_ssize_t first_cell, first_constant, first_output, count, lengths;
    operand *operands;
} Entry;

/* What one call holds. */
typedef struct {
    so_call call; /* first, so that its address is the frame's */
    so_watch watch;
    Entry *entry;
    PyThreadState *thread; /* while the GIL is let go */
    PyObject **cell_arrays;
    i64 *cell_shapes, *output_shapes;
    PyObject *results;
    Py_ssize_t locks;
    int holds_forks;
} frame;

static PyObject *name_lock, *name_acquire, *name_release;

SO_INLINE i64 *append_shape(i64 *shapes, PyObject *array, int ndim)
{
    for (int axis = 0; axis < ndim; axis++)
        *shapes++ = PyArray_DIM((PyArrayObject *)array, axis);
    return shapes;
}

static int read_inputs(Entry *self, frame *frame, PyObject *const *arguments, scalar *scalars)
{
    i64 *shapes = frame->call.shapes;
    for (Py_ssize_t index = 0; index < self->first_cell; index++) {
        operand *input = &self->operands[index];
        void *data = array_data(arguments[index], input->dtype, input->ndim);
        if (data)
            shapes = append_shape(shapes, arguments[index], input->ndim);
        else if (input->ndim == 0 && store_scalar(arguments[index], input->dtype, &scalars[index]))
            data = &scalars[index];
        else
            return 0;
        frame->call.arrays[index] = data;
    }
    frame->cell_shapes = shapes;
    for (Py_ssize_t index = self->first_constant; index < self->first_output; index++)
        frame->call.arrays[index] = self->operands[index].data;
    return 1;
}

static int read_cells(Entry *self, frame *frame)
{
    i64 *shapes = frame->cell_shapes;
    for (Py_ssize_t index = self->first_cell; index < self->first_constant; index++) {
        operand *cell = &self->operands[index];
        if (!(frame->call.arrays[index] = array_data(*cell->array, cell->dtype, cell->ndim)))
            return 0;
        Py_XSETREF(frame->cell_arrays[index - self->first_cell], Py_NewRef(*cell->array));
        shapes = append_shape(shapes, *cell->array, cell->ndim);
    }
    frame->output_shapes = shapes;
    return 1;
}

static int any_cell_held(Entry *self)
{
    for (Py_ssize_t index = self->first_cell; index < self->first_constant; index++)
        if (self->operands[index].counters[HOLDERS])
            return 1;
    return 0;
}

static int any_cell_replaced(Entry *self, frame *frame)
{
    for (Py_ssize_t index = self->first_cell; index < self->first_constant; index++)
        if (*self->operands[index].array != frame->cell_arrays[index - self->first_cell])
            return 1;
    return 0;
}

static int call_method(PyObject *object, PyObject *method)
{
    PyObject *result = PyObject_CallMethodNoArgs(object, method);
    Py_XDECREF(result);
    return result != NULL;
}

static int call_on_lock(PyObject *cell, PyObject *method)
{
    PyObject *lock = PyObject_GetAttr(cell, name_lock);
    int done = lock && call_method(lock, method);
    Py_XDECREF(lock);
    return done;
}

/* Releases a lock that this thread has, and keeps any exception that is set. */
static void release(PyObject *lock)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (!call_method(lock, name_release))
        PyErr_WriteUnraisable(lock);
    PyErr_Restore(type, error, traceback);
}

/* A fork needs the GIL, so only a call that writes cells without the GIL has to make it wait. */
static int hold_forks(Entry *self, frame *frame)
{
    if (self->writing == Py_None || frame->holds_forks)
        return 1;
    if (!call_method(self->fork_gate, name_acquire))
        return 0;
    frame->holds_forks = call_method(self->writing, name_acquire);
    release(self->fork_gate);
    return frame->holds_forks;
}

static void allow_forks(Entry *self, frame *frame)
{
    if (frame->holds_forks)
        release(self->writing);
    frame->holds_forks = 0;
}

static void count_holder(Entry *self, int change)
{
    for (Py_ssize_t index = self->first_cell; index < self->first_constant; index++)
        self->operands[index].counters[HOLDERS] += change;
}

/* A lock lets go of the GIL while it waits, and Ctrl-C ends the wait. */
static int lock_cells(Entry *self, frame *frame)
{
    for (; frame->locks < PyTuple_GET_SIZE(self->lock_order); frame->locks++)
        if (!call_on_lock(PyTuple_GET_ITEM(self->lock_order, frame->locks), name_acquire))
            return 0;
    count_holder(self, 1);
    return 1;
}

static void unlock_cells(Entry *self, frame *frame)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (frame->locks == PyTuple_GET_SIZE(self->lock_order))
        count_holder(self, -1);
    while (frame->locks)
        if (!call_on_lock(PyTuple_GET_ITEM(self->lock_order, --frame->locks), name_release))
            PyErr_WriteUnraisable((PyObject *)self);
    PyErr_Restore(type, error, traceback);
}

/* The lines of a page on which the large arrays among the first `count` start. */
static u64 lines_taken(Entry *self, frame *frame, Py_ssize_t count)
{
    u64 taken = 0;
    const i64 *shape = frame->call.shapes;
    for (Py_ssize_t index = 0; index < count; index++) {
        operand *array = &self->operands[index];
        if (array->dtype && is_large(array->dtype, array->ndim, (const npy_intp *)shape))
            taken |= line_of(frame->call.arrays[index]);
        shape += array->ndim;
    }
    return taken;
}

static int allocate_results(Entry *self, frame *frame)
{
    Py_ssize_t outputs = self->count - self->first_output;
    Py_CLEAR(frame->results);
    if (self->form != SINGLE &&
        !(frame->results = self->form == LIST ? PyList_New(outputs) : PyTuple_New(outputs)))
        return 0;
    PyObject **items = frame->results ? PySequence_Fast_ITEMS(frame->results) : &frame->results;
    const npy_intp *shape = (const npy_intp *)frame->output_shapes;
    for (Py_ssize_t index = self->first_output; index < self->count; index++) {
        operand *output = &self->operands[index];
        PyObject *array =
            is_large(output->dtype, output->ndim, shape)
                ? new_large_array(output->dtype, output->ndim, shape, lines_taken(self, frame, index))
                : new_array(output->dtype, output->ndim, shape);
        if (!array)
            return 0;
        *items++ = array;
        frame->call.arrays[index] = PyArray_DATA((PyArrayObject *)array);
        shape += output->ndim;
    }
    return 1;
}

static i64 workspace_capacity(PyObject *workspace)
{
    return PyArray_DIM((PyArrayObject *)workspace, 0) - LINE_BYTES;
}

static PyObject *new_workspace(i64 bytes)
{
    npy_intp length = (npy_intp)((u64)bytes + LINE_BYTES);
    PyObject *workspace = PyArray_SimpleNew(1, &length, NPY_UINT8);
    if (!workspace)
        PyErr_Format(PyExc_MemoryError, "cannot allocate a workspace of %lld bytes", (long long)bytes);
    return workspace;
}

static PyObject *take_workspace(Entry *self, i64 bytes)
{
    Py_ssize_t idle = PyList_GET_SIZE(self->workspaces);
    if (idle) {
        PyObject *workspace = PyList_GET_ITEM(self->workspaces, idle - 1);
        Py_SET_SIZE(self->workspaces, idle - 1); /* a pop that keeps the room for the append to come */
        if (workspace_capacity(workspace) >= bytes)
            return workspace;
        Py_DECREF(workspace);
    }
    return new_workspace(bytes);
}

static PyObject *grown_workspace(i64 capacity, i64 bytes)
{
    i64 doubled = 2 * (capacity + LINE_BYTES);
    PyObject *workspace = new_workspace(bytes > doubled ? bytes : doubled);
    if (workspace || bytes <= capacity)
        return workspace;
    PyErr_Clear();
    return new_workspace(bytes);
}

static void raise_for(Entry *self, int status, const i64 *failure)
{
    if (status == SO_FAILED) {
        PyObject *error =
            PyObject_CallFunction(self->explain, "LLLL", (long long)failure[0], (long long)failure[1],
                                  (long long)failure[2], (long long)failure[3]);
        if (error)
            PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_XDECREF(error);
    } else if (status == SO_TOO_LARGE) {
        PyErr_SetString(PyExc_MemoryError, "an array in this call is too large for the address space");
    } else {
        PyErr_Format(PyExc_RuntimeError, "the compiled program returned the unexpected status %d", status);
    }
}

static u64 sum_of_versions(Entry *self)
{
    u64 sum = 0;
    for (Py_ssize_t index = self->first_cell; index < self->first_constant; index++)
        sum += (u64)self->operands[index].counters[VERSION];
    return sum;
}

/* A so_watch.ask. If it stops the program with no exception set, the call has to be made again. */
static int run_handlers(so_call *call)
{
    frame *paused = (frame *)call;
    Entry *self = paused->entry;
    if (paused->thread)
        PyEval_RestoreThread(paused->thread);
    paused->thread = NULL;
    allow_forks(self, paused); /* no cell is half written at a pause */
    /* A call that looked short has no locks, and needs them before any other thread can run. */
    u64 versions = sum_of_versions(self);
    if (!paused->locks && (!lock_cells(self, paused) || sum_of_versions(self) != versions))
        return 1;
    PyObject *on_main_thread = PyErr_CheckSignals() ? NULL : PyObject_CallNoArgs(self->on_main_thread);
    if (!on_main_thread)
        return 1;
    if (on_main_thread == Py_False && self->writing == Py_None)
        call->interrupted = NULL;
    Py_DECREF(on_main_thread);
    if (!hold_forks(self, paused))
        return 1;
    paused->thread = PyEval_SaveThread();
    return 0;
}

/* Plans and runs, and returns a status, or -1 with an exception set. */
static int execute(Entry *self, frame *frame, PyObject **workspace)
{
    so_call *call = &frame->call;
    int is_long, status;
    /* Allocating, or waiting for a lock, can let another thread give a cell a new array. */
    do {
        if (!read_cells(self, frame))
            return SO_MISMATCH;
        call->runtime = self->runtime;
        call->workspace_bytes = call->work = 0;
        if ((status = self->plan(call)) != SO_OK)
            return status;
        if (call->work > self->blas_work && !(call->runtime = self->blas_runtime)->threads)
            return SO_MISMATCH; /* the general path loads BLAS */
        if (!allocate_results(self, frame))
            return -1;
        Py_XSETREF(*workspace, take_workspace(self, call->workspace_bytes));
        if (!*workspace)
            return -1;
        /* While a call keeps the GIL, a cell that nobody holds is as good as locked. */
        is_long = (u64)call->work >= LONG_WORK;
        if (!frame->locks && (is_long || any_cell_held(self)) && !lock_cells(self, frame))
            return -1;
    } while (any_cell_replaced(self, frame));

    for (;;) {
        char *memory = PyArray_DATA((PyArrayObject *)*workspace);
        i64 capacity = workspace_capacity(*workspace);
        call->workspace = memory + -(size_t)memory % LINE_BYTES;
        call->workspace_bytes = capacity;
        if (is_long && !hold_forks(self, frame))
            return -1;
        frame->thread = is_long ? PyEval_SaveThread() : NULL;
        status = self->run(call);
        if (frame->thread)
            PyEval_RestoreThread(frame->thread);
        if (status == SO_INTERRUPTED)
            return PyErr_Occurred() ? -1 : SO_MISMATCH;
        if (status != SO_NEEDS_WORKSPACE)
            return status;
        Py_CLEAR(*workspace);
        if (!(*workspace = grown_workspace(capacity, call->workspace_bytes)))
            return -1;
    }
}

static PyObject *entry_call(PyObject *object, PyObject *const *arguments, size_t flags, PyObject *keywords)
{
    Entry *self = (Entry *)object;
    if (PyVectorcall_NARGS(flags) != self->first_cell || (keywords && PyTuple_GET_SIZE(keywords)) ||
        !self->arguments)
        Py_RETURN_NOTIMPLEMENTED;

    Py_ssize_t cells = self->first_constant - self->first_cell;
    void *arrays[self->count + 1];
    i64 shapes[self->lengths + 1];
    scalar scalars[self->first_cell + 1];
    PyObject *cell_arrays[cells + 1], *workspace = NULL;
    frame frame = {
        .call = {.arrays = arrays, .shapes = shapes, .interrupted = so_ask_now_and_then, .host = &frame.watch},
        .watch = {run_handlers},
        .entry = self,
        .cell_arrays = cell_arrays,
    };
    if (!read_inputs(self, &frame, arguments, scalars))
        Py_RETURN_NOTIMPLEMENTED;
    for (Py_ssize_t index = 0; index < cells; index++)
        cell_arrays[index] = NULL;

    int status = execute(self, &frame, &workspace);
    for (Py_ssize_t index = 0; index < cells; index++) {
        operand *cell = &self->operands[self->first_cell + index];
        cell->counters[VERSION] += status == SO_OK && cell->written;
        Py_XDECREF(cell_arrays[index]);
    }
    allow_forks(self, &frame);
    if (frame.locks)
        unlock_cells(self, &frame);
    if (workspace && status >= 0 && PyList_Append(self->workspaces, workspace) < 0)
        PyErr_Clear(); /* the next call makes another */
    Py_XDECREF(workspace);

    if (status == SO_OK)
        return frame.results;
    Py_XDECREF(frame.results);
    if (status == SO_MISMATCH)
        Py_RETURN_NOTIMPLEMENTED;
    if (status > 0)
        raise_for(self, status, frame.call.failure);
    return NULL;
}
