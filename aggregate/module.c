/* The scanner as the Python type ioprofile.aggregate.strace._scanner.Scanner; _scanner.pyi documents it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "scanner.h"

typedef struct {
    PyObject_HEAD PyObject *identify;
    PyObject *files, *prefixes; /* See list_plain_files. */
    bool usable; /* false after a failure, which leaves the state half changed */
    Scanner scanner;
} Object;

/* Starts every method: a failure anywhere below comes back here. */
#define ENTER(self, failure)                                                              \
    Scanner *s = &(self)->scanner;                                                        \
    if (!(self)->usable) return PyErr_SetString(PyExc_RuntimeError, "the scanner has failed"), failure; \
    if (setjmp(s->heap.on_failure)) {                                                     \
        (self)->usable = false;                                                           \
        if (!PyErr_Occurred()) PyErr_NoMemory();                                          \
        return failure;                                                                   \
    }

static bool is_plain_file(const Object *self, Text name, Hint hint) {
    if (!self->files || hint > HINT_FILE || first_of(name) != '/') return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(self->prefixes); i++) {
        char *prefix;
        Py_ssize_t length;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(self->prefixes, i), &prefix, &length)) return false;
        if (starts_with(name, (Text){prefix, prefix + length})) return false;
    }
    return true;
}

static int32_t append_file(Scanner *s, PyObject *files, Text name) {
    PyObject *text = PyUnicode_DecodeUTF8(name.at, length_of(name), "surrogateescape");
    bool failed = !text || PyList_Append(files, text);
    Py_XDECREF(text);
    if (failed) longjmp(s->heap.on_failure, 1);
    return PyList_Size(files) - 1;
}

static int32_t identify(Scanner *s, Text name, Hint hint) {
    Object *self = (Object *)((char *)s - offsetof(Object, scanner));
    if (is_plain_file(self, name, hint)) return append_file(s, self->files, name);
    if (PyErr_Occurred()) longjmp(s->heap.on_failure, 1);
    PyObject *answer = PyObject_CallFunction(self->identify, "y#i", name.at, (Py_ssize_t)length_of(name), hint);
    long id = answer ? PyLong_AsLong(answer) : UNKNOWN;
    Py_XDECREF(answer);
    if (PyErr_Occurred()) longjmp(s->heap.on_failure, 1);
    return id;
}

static Text text_from(const char *data, Py_ssize_t length) { return (Text){data, data + length}; }

static bool add_call(Scanner *s, PyObject *item, int index) {
#define AS_STRING(name) #name,
    static const char *const actions[] = {ACTIONS(AS_STRING) NULL};
    const char *name, *action, *makes;
    Call *call = heap_take(&s->heap, sizeof(Call));
    if (!PyArg_ParseTuple(item, "sssippiiiiiippp", &name, &action, &makes, &call->direction, &call->is_row, &call->moves_bytes,
                          &call->fd, &call->path, &call->other_fd, &call->other_path, &call->size, &call->offset,
                          &call->has_family, &call->is_left_out, &call->is_unnamed))
        return false;
    while (actions[call->action] && strcmp(actions[call->action], action)) call->action++;
    if (!actions[call->action] || index >= CALL_SLOTS / 2) return PyErr_Format(PyExc_ValueError, "cannot add %s", name), false;
    call->index = index;
    call->name = text_from(strcpy(heap_take(&s->heap, strlen(name) + 1), name), strlen(name));
    if (*makes) call->makes = name_label(&s->names, text_from(makes, strlen(makes)), HINT_SPECIAL);
    call_register(s, call);
    return true;
}

static int init(Object *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *calls, *callback;
    Py_ssize_t limit;
    long long since, until;
    if (self->identify) return PyErr_SetString(PyExc_RuntimeError, "already initialised"), -1;
    if (!PyArg_ParseTuple(args, "O!IOnLL", &PyList_Type, &calls, &self->scanner.options, &callback, &limit, &since, &until))
        return -1;
    self->identify = Py_NewRef(callback);
    self->usable = true;
    ENTER(self, -1)
    s->heap.limit = limit;
    s->since = since, s->until = until;
    s->identify = identify;
    scanner_init(s);
    for (Py_ssize_t i = 0; i < PyList_Size(calls); i++)
        if (!add_call(s, PyList_GetItem(calls, i), i)) return -1;
    return 0;
}

static void dealloc(Object *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    heap_clear(&self->scanner.heap);
    Py_XDECREF(self->identify);
    Py_XDECREF(self->files);
    Py_XDECREF(self->prefixes);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *list_plain_files(Object *self, PyObject *args) {
    PyObject *files, *prefixes;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &files, &PyTuple_Type, &prefixes)) return NULL;
    if (self->files) return PyErr_Format(PyExc_RuntimeError, "there is a list already");
    self->files = Py_NewRef(files);
    self->prefixes = Py_NewRef(prefixes);
    Py_RETURN_NONE;
}

static PyObject *feed(Object *self, PyObject *args) {
    const char *data;
    Py_ssize_t length, position;
    int last, pid;
    long long until;
    if (!PyArg_ParseTuple(args, "y#npiL", &data, &length, &position, &last, &pid, &until)) return NULL;
    if (position < 0 || position > length) return PyErr_Format(PyExc_ValueError, "position out of range");
    ENTER(self, NULL)
    Input input = {{data + position, data + length}, last, pid, until};
    Stop stop = scanner_feed(s, &input);
    return Py_BuildValue("niL", (Py_ssize_t)(input.rest.at - data), stop, (long long)input.until);
}

static PyObject *declare_descriptor(Object *self, PyObject *args) {
    int pid, fd, hint;
    const char *data;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "iiy#i", &pid, &fd, &data, &length, &hint)) return NULL;
    ENTER(self, NULL)
    declare_open(s, pid, fd, text_from(data, length), hint);
    Py_RETURN_NONE;
}

static PyObject *declare_rows(Object *self, PyObject *args) {
    const char *data;
    Py_ssize_t length, position;
    if (!PyArg_ParseTuple(args, "y#n", &data, &length, &position)) return NULL;
    if (position < 0 || position > length) return PyErr_Format(PyExc_ValueError, "position out of range");
    ENTER(self, NULL)
    Text listing = {data + position, data + length};
    declare_plain_rows(s, &listing);
    return PyLong_FromSsize_t(listing.at - data);
}

static PyObject *declare_thread(Object *self, PyObject *args) {
    int pid, tid;
    if (!PyArg_ParseTuple(args, "ii", &pid, &tid)) return NULL;
    ENTER(self, NULL)
    Task *process = declared_process(s, pid);
    if (!task_find(s, tid)) task_clone(s, process, tid, SHARE_FILES | SHARE_FS | SHARE_THREAD);
    Py_RETURN_NONE;
}

static PyObject *declare_start(Object *self, PyObject *args) {
    long long time;
    if (!PyArg_ParseTuple(args, "L", &time)) return NULL;
    if (time >= 0 && self->scanner.count.first_time == UNKNOWN) self->scanner.count.first_time = time;
    Py_RETURN_NONE;
}

static PyObject *declare_mapping(Object *self, PyObject *args) {
    int pid;
    unsigned long long start, end;
    const char *data;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "iKKy#", &pid, &start, &end, &data, &length)) return NULL;
    ENTER(self, NULL)
    mapping_add(s, declared_process(s, pid), start, end, name_resolve(&s->names, NULL, text_from(data, length)));
    Py_RETURN_NONE;
}

static PyObject *drain(Buffer *buffer) {
    size_t length = buffer->length;
    buffer->length = 0;
    return PyBytes_FromStringAndSize(buffer->data, length);
}

static PyObject *add_fold(Object *self, PyObject *args) {
    unsigned detail;
    if (!PyArg_ParseTuple(args, "I", &detail)) return NULL;
    Scanner *s = &self->scanner;
    if (s->fold_count == MOST_FOLDS) return PyErr_Format(PyExc_ValueError, "too many folds");
    s->folds[s->fold_count++].detail = detail;
    s->options |= detail;
    Py_RETURN_NONE;
}

static PyObject *take_rows(Object *self, PyObject *args) {
    unsigned number;
    if (!PyArg_ParseTuple(args, "I", &number)) return NULL;
    ENTER(self, NULL)
    if (number >= s->fold_count) return PyErr_Format(PyExc_IndexError, "no such fold");
    Fold *fold = &s->folds[number];
    PyObject *rows = drain(&fold->rows);
    heap_give(&s->heap, fold->index);
    heap_give(&s->heap, fold->rows.data);
    *fold = (Fold){.detail = fold->detail};
    return rows;
}

#define ROW_FIELDS 15

static inline void fields_of(const Row *row, int64_t fields[ROW_FIELDS]) {
    const Key *key = &row->key;
    const int64_t values[ROW_FIELDS] = {key->name, key->error, key->pid, key->tid, key->interval, key->call, key->direction,
        key->latency, key->size, key->command, row->count, row->bytes, row->nanoseconds, row->untimed, row->jumps};
    memcpy(fields, values, sizeof values);
}

static int width_for(int64_t least, int64_t most) {
    if (least < -1 || most > INT32_MAX) return 8;
    if (most > INT16_MAX) return 4;
    return most > INT8_MAX ? 2 : 1;
}

/* Each field of the rows as an array of the narrowest integers that hold it. */
static PyObject *take_columns(Object *self, PyObject *args) {
    unsigned number;
    if (!PyArg_ParseTuple(args, "I", &number)) return NULL;
    ENTER(self, NULL)
    if (number >= s->fold_count || !s->folds[number].rows.length) return PyErr_Format(PyExc_IndexError, "no such rows");
    Fold *fold = &s->folds[number];
    const Row *rows = (Row *)fold->rows.data;
    size_t count = fold->rows.length / sizeof(Row);
    heap_give(&s->heap, fold->index);
    fold->index = NULL;
    fold->capacity = 0;
    self->usable = false;

    int64_t fields[ROW_FIELDS], least[ROW_FIELDS], most[ROW_FIELDS];
    fields_of(rows, least);
    fields_of(rows, most);
    for (size_t i = 1; i < count; i++) {
        fields_of(&rows[i], fields);
        for (int f = 0; f < ROW_FIELDS; f++) {
            if (fields[f] < least[f]) least[f] = fields[f];
            if (fields[f] > most[f]) most[f] = fields[f];
        }
    }
    PyObject *columns = PyList_New(ROW_FIELDS);
    if (!columns) return NULL;
    char *data[ROW_FIELDS];
    int widths[ROW_FIELDS];
    for (int f = 0; f < ROW_FIELDS; f++) {
        widths[f] = width_for(least[f], most[f]);
        PyObject *bytes = PyBytes_FromStringAndSize(NULL, widths[f] * (least[f] == most[f] ? 1 : count));
        PyObject *column = Py_BuildValue("iN", widths[f], bytes);
        if (!column || PyList_SetItem(columns, f, column)) {
            Py_DECREF(columns);
            return NULL;
        }
        data[f] = PyBytes_AsString(bytes);
    }
    for (size_t i = 0; i < count; i++) {
        fields_of(&rows[i], fields);
        for (int f = 0; f < ROW_FIELDS; f++) {
            if (i && least[f] == most[f]) continue;
            if (widths[f] == 1) ((int8_t *)data[f])[i] = fields[f];
            else if (widths[f] == 2) ((int16_t *)data[f])[i] = fields[f];
            else if (widths[f] == 4) ((int32_t *)data[f])[i] = fields[f];
            else ((int64_t *)data[f])[i] = fields[f];
        }
    }
    heap_give(&s->heap, fold->rows.data);
    *fold = (Fold){.detail = fold->detail};
    self->usable = true;
    return columns;
}

static PyObject *held(Object *self, PyObject *Py_UNUSED(args)) {
    PyObject *rows = PyTuple_New(self->scanner.fold_count);
    for (size_t i = 0; rows && i < self->scanner.fold_count; i++) {
        PyObject *count = PyLong_FromSize_t(self->scanner.folds[i].rows.length / sizeof(Row));
        if (!count || PyTuple_SetItem(rows, i, count)) Py_CLEAR(rows);
    }
    return Py_BuildValue("Nn", rows, (Py_ssize_t)self->scanner.heap.used);
}

static PyObject *take_events(Object *self, PyObject *Py_UNUSED(args)) { return drain(&self->scanner.events); }

static PyObject *take_namings(Object *self, PyObject *Py_UNUSED(args)) { return drain(&self->scanner.namings); }

static PyObject *unfinished(Object *self, PyObject *Py_UNUSED(args)) {
    ENTER(self, NULL)
    Buffer calls = {0};
    threads_list_unfinished(s, &calls);
    PyObject *packed = drain(&calls);
    heap_give(&s->heap, calls.data);
    return packed;
}

static PyObject *left_out(Object *self, PyObject *Py_UNUSED(args)) {
    return PyBytes_FromStringAndSize((const char *)self->scanner.left_out, sizeof self->scanner.left_out);
}

static PyObject *declare_call(Object *self, PyObject *args) {
    int pid, tid;
    const char *name, *path;
    Py_ssize_t length;
    long long duration;
    if (!PyArg_ParseTuple(args, "iisy#L", &pid, &tid, &name, &path, &length, &duration)) return NULL;
    ENTER(self, NULL)
    const Call *call = call_named(s, text_from(name, strlen(name)));
    if (!call || duration < 0) Py_RETURN_NONE;
    Task task = {.pid = pid, .tid = tid, .pending = {.start = s->count.first_time, .fd = UNKNOWN}};
    Charge charge = charge_of(&task, call, &(Ending){.duration = duration});
    fold_charge(s, &charge, call, name_resolve(&s->names, NULL, text_from(path, length)), EMPTY);
    Py_RETURN_NONE;
}

static PyObject *finish(Object *self, PyObject *Py_UNUSED(args)) {
    ENTER(self, NULL)
    scanner_finish(s);
    Py_RETURN_NONE;
}

static PyObject *counters(Object *self, PyObject *Py_UNUSED(args)) {
#define AS_FORMAT(name) "sL"
#define AS_PAIR(name) , #name, (long long)self->scanner.count.name
    return Py_BuildValue("{" COUNTERS(AS_FORMAT) "}" COUNTERS(AS_PAIR));
}

static PyObject *times_seen(Object *self, PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
    const Call *call = call_named(&self->scanner, text_from(name, strlen(name)));
    return PyLong_FromLongLong(call ? call->seen : 0);
}

static PyObject *start_folder(Object *self, PyObject *Py_UNUSED(args)) {
    ENTER(self, NULL)
    Text path = s->start_folder ? name_spelled(&s->names, s->start_folder) : EMPTY;
    return PyBytes_FromStringAndSize(path.at, length_of(path));
}

#define METHOD(name, flags) {#name, (PyCFunction)name, flags, NULL}
static PyMethodDef methods[] = {
    METHOD(feed, METH_VARARGS),           METHOD(declare_descriptor, METH_VARARGS),
    METHOD(declare_thread, METH_VARARGS), METHOD(declare_mapping, METH_VARARGS),
    METHOD(take_rows, METH_VARARGS),      METHOD(take_events, METH_NOARGS),
    METHOD(finish, METH_NOARGS),          METHOD(counters, METH_NOARGS),
    METHOD(times_seen, METH_VARARGS),     METHOD(start_folder, METH_NOARGS),
    METHOD(declare_rows, METH_VARARGS),   METHOD(add_fold, METH_VARARGS),
    METHOD(held, METH_NOARGS),            METHOD(declare_start, METH_VARARGS),
    METHOD(take_namings, METH_NOARGS),    METHOD(unfinished, METH_NOARGS),
    METHOD(left_out, METH_NOARGS),        METHOD(declare_call, METH_VARARGS),
    METHOD(take_columns, METH_VARARGS),   METHOD(list_plain_files, METH_VARARGS),
    {0},
};

PyMODINIT_FUNC PyInit__scanner(void) {
    static PyType_Slot slots[] = {
        {Py_tp_new, PyType_GenericNew}, {Py_tp_init, init}, {Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0},
    };
    static PyType_Spec spec = {"ioprofile.aggregate.strace._scanner.Scanner", sizeof(Object), 0, Py_TPFLAGS_DEFAULT, slots};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_scanner", .m_size = -1};
    PyObject *module = PyModule_Create(&definition), *type = module ? PyType_FromSpec(&spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "Scanner", type)) Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
