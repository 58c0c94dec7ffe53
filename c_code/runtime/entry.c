/* The fast way into any program from Python: an extension module with one table-driven callable.
 *
 * Entry serves arguments that need no conversion, and answers NotImplemented to all others, which go by
 * NativeProgram.run in symop/runtime/program.py. The two must behave alike.
 */
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarrayobject.h>
#include <stddef.h>
#include <structmember.h>

#include "program.h"
#include "watch.c"

#include "entry_arguments.h"
#include "entry_memory.h"

#include "entry_call.h"

/* What is in this file runs about once for a program, so it need not be built for speed. */
#define SETUP __attribute__((cold))

/* Each row is (dtype, ndim), and for a cell (dtype, ndim, cell, counters, written). */
SETUP static int add_operands(Entry *self, PyObject *rows, PyObject *array_slot)
{
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(rows); index++) {
        operand *added = &self->operands[self->count++];
        PyObject *cell = NULL;
        Py_buffer counters;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(rows, index), array_slot ? "O!iO!w*p" : "O!i",
                              &PyArrayDescr_Type, &added->dtype, &added->ndim,
                              array_slot ? PyDescr_TYPE(array_slot) : NULL, &cell, &counters,
                              &added->written))
            return 0;
        self->lengths += added->ndim;
        if (cell) {
            added->array =
                (PyObject **)((char *)cell + ((PyMemberDescrObject *)array_slot)->d_member->offset);
            added->counters = counters.buf; /* a cell never resizes them */
            PyBuffer_Release(&counters);
        }
    }
    return 1;
}

SETUP static int entry_init(Entry *self, PyObject *positional, PyObject *keywords)
{
    static char *names[] = {"plan", "run", "runtime", "blas_runtime", "blas_work", "inputs", "cells",
                            "constants", "outputs", "lock_order", "array_slot", "workspaces", "explain",
                            "on_main_thread", "fork_gate", "writing", "form", "keep_alive", NULL};
    unsigned long long plan, run, runtime, blas_runtime;
    long long blas_work;
    PyObject *inputs, *cells, *constants, *outputs, *array_slot, *keep_alive;
    PyTypeObject *tuple = &PyTuple_Type;
    if (!PyArg_ParseTupleAndKeywords(positional, keywords, "$KKKKLO!O!O!O!O!O!O!OOOOiO", names, &plan, &run,
                                     &runtime, &blas_runtime, &blas_work, tuple, &inputs, tuple, &cells,
                                     tuple, &constants, tuple, &outputs, tuple, &self->lock_order,
                                     &PyMemberDescr_Type, &array_slot, &PyList_Type, &self->workspaces,
                                     &self->explain, &self->on_main_thread, &self->fork_gate, &self->writing,
                                     &self->form, &keep_alive))
        return 0;
    self->plan = (phase)(size_t)plan;
    self->run = (phase)(size_t)run;
    self->runtime = (const so_runtime *)(size_t)runtime;
    self->blas_runtime = (const so_runtime *)(size_t)blas_runtime;
    self->blas_work = blas_work;
    self->first_cell = PyTuple_GET_SIZE(inputs);
    self->first_constant = self->first_cell + PyTuple_GET_SIZE(cells);
    self->first_output = self->first_constant + PyTuple_GET_SIZE(constants);
    if (!(self->operands = PyMem_Calloc(self->first_output + PyTuple_GET_SIZE(outputs), sizeof(operand)))) {
        PyErr_NoMemory();
        return 0;
    }
    if (!add_operands(self, inputs, NULL) || !add_operands(self, cells, array_slot))
        return 0;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(constants); index++)
        self->operands[self->count++].data =
            PyArray_DATA((PyArrayObject *)PyTuple_GET_ITEM(constants, index));
    return add_operands(self, outputs, NULL) && (self->arguments = PyDict_Values(keywords));
}

SETUP static PyObject *entry_new(PyTypeObject *type, PyObject *positional, PyObject *keywords)
{
    Entry *self = (Entry *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->vectorcall = entry_call;
    if (!entry_init(self, positional, keywords))
        Py_CLEAR(self);
    return (PyObject *)self;
}

SETUP static int entry_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Entry *)self)->arguments);
    return 0;
}

SETUP static int entry_clear(PyObject *self)
{
    Py_CLEAR(((Entry *)self)->arguments);
    return 0;
}

SETUP static void entry_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    entry_clear(self);
    PyMem_Free(((Entry *)self)->operands);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject entry_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "symop_entry.Entry",
    .tp_doc = "Calls a program with arguments that need no conversion, or returns NotImplemented.",
    .tp_basicsize = sizeof(Entry),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Entry, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = entry_new,
    .tp_traverse = entry_traverse,
    .tp_clear = entry_clear,
    .tp_dealloc = entry_dealloc,
};

static PyObject *empty(PyObject *module, PyObject *arguments)
{
    PyObject *lengths;
    PyArray_Descr *dtype;
    npy_intp shape[NPY_MAXDIMS];
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &lengths, &PyArrayDescr_Type, &dtype))
        return NULL;
    int ndim = PyArray_IntpFromSequence(lengths, shape, NPY_MAXDIMS);
    if (ndim < 0)
        return NULL;
    if (ndim > NPY_MAXDIMS)
        return PyErr_Format(PyExc_TypeError, "an array cannot have %d axes", ndim);
    return is_large(dtype, ndim, shape) ? new_large_array(dtype, ndim, shape, 0)
                                        : new_array(dtype, ndim, shape);
}

static PyMethodDef functions[] = {
    {"empty", empty, METH_VARARGS, "empty(lengths, dtype): a new array, in recycled memory if it is large."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "symop_entry", .m_size = -1,
                                 .m_methods = functions};

SETUP PyMODINIT_FUNC PyInit_symop_entry(void)
{
    import_array();
    if (!(name_lock = PyUnicode_InternFromString("lock")) ||
        !(name_acquire = PyUnicode_InternFromString("acquire")) ||
        !(name_release = PyUnicode_InternFromString("release")) ||
        !(recycling_capsule = PyCapsule_New(&recycling_handler, "mem_handler", NULL)))
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &entry_type) < 0)
        Py_CLEAR(module);
    return module;
}
