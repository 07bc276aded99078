// Prints, from one CPython's own headers, the offsets that memtrace reads its frames by.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf("%s: %zu\n", name, (size_t)(value))
#define OFFSET(name, type, field) VALUE(name, offsetof(type, field))

static int width_bit(void) {
    PyASCIIObject text = {0};
    text.state.kind = 1;
    unsigned state = 0;
    memcpy(&state, &text.state, sizeof state);
    return __builtin_ctz(state);
}

int main(void) {
    VALUE("minor", PY_MINOR_VERSION);
    OFFSET("runtime_interpreters", _PyRuntimeState, interpreters.head);
    OFFSET("interpreter_next", PyInterpreterState, next);
    OFFSET("thread_next", PyThreadState, next);
    OFFSET("thread_interpreter", PyThreadState, interp);
    OFFSET("thread_id", PyThreadState, thread_id);
    OFFSET("object_type", PyObject, ob_type);
    OFFSET("type_name", PyTypeObject, tp_name);
    OFFSET("code_file", PyCodeObject, co_filename);
    OFFSET("code_first_line", PyCodeObject, co_firstlineno);
    OFFSET("length", PyASCIIObject, length);
    OFFSET("length", PyVarObject, ob_size);
    OFFSET("bytes_data", PyBytesObject, ob_sval);
    OFFSET("text_state", PyASCIIObject, state);
    VALUE("text_width_bit", width_bit());
    VALUE("ascii_data", sizeof(PyASCIIObject));
    VALUE("text_data", sizeof(PyCompactUnicodeObject));

#if PY_MINOR_VERSION == 9
    OFFSET("code_line_table", PyCodeObject, co_lnotab);
#else
    OFFSET("code_line_table", PyCodeObject, co_linetable);
#endif

#if PY_MINOR_VERSION <= 10
    OFFSET("interpreter_threads", PyInterpreterState, tstate_head);
    OFFSET("thread_frame", PyThreadState, frame);
    OFFSET("frame_previous", PyFrameObject, f_back);
    OFFSET("frame_code", PyFrameObject, f_code);
    OFFSET("frame_instruction", PyFrameObject, f_lasti);
    OFFSET("code_name", PyCodeObject, co_name);
#else
    OFFSET("interpreter_threads", PyInterpreterState, threads.head);
    OFFSET("frame_previous", _PyInterpreterFrame, previous);
    OFFSET("code_name", PyCodeObject, co_qualname);
    OFFSET("code_instructions", PyCodeObject, co_code_adaptive);
#endif

#if PY_MINOR_VERSION == 10
    OFFSET("thread_c_frame", PyThreadState, cframe);
    OFFSET("c_frame_previous", CFrame, previous);
#elif PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    OFFSET("thread_c_frame", PyThreadState, cframe);
    OFFSET("c_frame_previous", _PyCFrame, previous);
    OFFSET("c_frame_frame", _PyCFrame, current_frame);
    OFFSET("frame_code", _PyInterpreterFrame, f_code);
    OFFSET("frame_instruction", _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
    OFFSET("thread_frame", PyThreadState, current_frame);
    OFFSET("frame_code", _PyInterpreterFrame, f_executable);
    OFFSET("frame_instruction", _PyInterpreterFrame, instr_ptr);
#endif

#if PY_MINOR_VERSION == 11
    OFFSET("frame_entry", _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION >= 12
    OFFSET("frame_entry", _PyInterpreterFrame, owner);
#endif

#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    OFFSET("frame_copy", _PyInterpreterFrame, tlbc_index);
    OFFSET("code_copies", PyCodeObject, co_tlbc);
#endif
    return 0;
}
