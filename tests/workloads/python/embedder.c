// Embeds libpython. Naming PyCode_Type makes the loader copy that type into this program.
#include <Python.h>

#include "handshake.h"

static NOINLINE int run_plugin(void) {
    int failed = PyRun_SimpleString("\nheld = bytearray(6 << 20)");
    keep(&PyCode_Type);
    return failed;
}

int main(void) {
    Py_Initialize();
    _exit(run_plugin());
}
