/* Which arguments a program can take as they are; a part of entry.c. */

/* The data of an exact ndarray that a program can read in place, or null. */
static void *array_data(PyObject *object, PyArray_Descr *dtype, int ndim)
{
    if (!object || !PyArray_CheckExact(object))
        return NULL;
    PyArrayObject *array = (PyArrayObject *)object;
    PyArray_Descr *actual = PyArray_DESCR(array);
    if (PyArray_NDIM(array) != ndim || !PyArray_CHKFLAGS(array, NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED))
        return NULL;
    /* long and long long, or a dtype that came out of a pickle, are the same thing in another object */
    if (actual != dtype &&
        !(actual->type_num <= NPY_DOUBLE && actual->kind == dtype->kind &&
          PyDataType_ELSIZE(actual) == PyDataType_ELSIZE(dtype) && PyArray_ISNOTSWAPPED(array)))
        return NULL;
    return PyArray_DATA(array);
}

typedef union {
    i8 i8;
    i16 i16;
    i32 i32;
    i64 i64;
    f32 f32;
    f64 f64;
} scalar;

static int store_float(f64 value, PyArray_Descr *dtype, scalar *place)
{
    if (dtype->type_num == NPY_DOUBLE) {
        place->f64 = value;
        return 1;
    }
    place->f32 = (f32)value;
    return dtype->type_num == NPY_FLOAT && (!__builtin_isinf(place->f32) || __builtin_isinf(value));
}

static int store_integer(PyObject *object, PyArray_Descr *dtype, scalar *place)
{
    int overflow, bits = 8 * (int)PyDataType_ELSIZE(dtype);
    i64 value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow)
        return 0;
    if (dtype->kind == 'f') {
        i64 limit = (i64)1 << (bits == 32 ? 24 : 53);
        return -limit <= value && value <= limit && store_float((f64)value, dtype, place);
    }
    i64 sign = value >> (bits - 1);
    if (!(dtype->kind == 'i' ? sign == 0 || sign == -1 : dtype->kind == 'u' && (sign == 0 || sign == 1)))
        return 0;
    switch (bits) {
    case 8: place->i8 = (i8)value; break;
    case 16: place->i16 = (i16)value; break;
    case 32: place->i32 = (i32)value; break;
    default: place->i64 = value;
    }
    return 1;
}

/* Stores a number that `dtype` can hold and returns true. Python floats may round to float32. */
static int store_scalar(PyObject *object, PyArray_Descr *dtype, scalar *place)
{
    if (PyFloat_CheckExact(object))
        return store_float(PyFloat_AS_DOUBLE(object), dtype, place);
    if (PyLong_CheckExact(object))
        return store_integer(object, dtype, place);
    if (PyBool_Check(object)) {
        place->i8 = object == Py_True;
        return dtype->kind == 'b';
    }
    if (Py_TYPE(object) != dtype->typeobj)
        return 0;
    PyArray_ScalarAsCtype(object, place);
    return 1;
}
