// Every form of operator new and delete, and a new that fails.
#include <new>

#include "check.h"

constexpr std::align_val_t ALIGNED{128};

// Sizes are distinct multiples of the alignment, so that a wrong total names its form.
NOINLINE static void kept() {
    keep(operator new(128));
    keep(operator new[](256));
    keep(operator new(512, std::nothrow));
    keep(operator new[](1024, std::nothrow));
    keep(operator new(2048, ALIGNED));
    keep(operator new[](4096, ALIGNED));
    keep(operator new(8192, ALIGNED, std::nothrow));
    keep(operator new[](16384, ALIGNED, std::nothrow));
}

NOINLINE static void deleted(size_t size) {
    operator delete(keep(operator new(size)));
    operator delete[](keep(operator new[](size)));
    operator delete(keep(operator new(size)), size);
    operator delete[](keep(operator new[](size)), size);
    operator delete(keep(operator new(size, std::nothrow)), std::nothrow);
    operator delete[](keep(operator new[](size, std::nothrow)), std::nothrow);
    operator delete(keep(operator new(size, ALIGNED)), ALIGNED);
    operator delete[](keep(operator new[](size, ALIGNED)), ALIGNED);
    operator delete(keep(operator new(size, ALIGNED)), size, ALIGNED);
    operator delete[](keep(operator new[](size, ALIGNED)), size, ALIGNED);
    operator delete(keep(operator new(size, ALIGNED, std::nothrow)), ALIGNED, std::nothrow);
    operator delete[](keep(operator new[](size, ALIGNED, std::nothrow)), ALIGNED, std::nothrow);
    operator delete(keep(nullptr), size);
}

template <typename Call> static bool throws(Call call) {
    try {
        keep(call(opaque(size_t{1} << 62)));
        return false;
    } catch (const std::bad_alloc &) {
        return true;
    }
}

NOINLINE static void after_throw() { keep(operator new(999)); }

NOINLINE static void fail_in_every_form() {
    CHECK(throws([](size_t size) { return operator new(size); }));
    after_throw();
    CHECK(throws([](size_t size) { return operator new[](size); }));
    CHECK(throws([](size_t size) { return operator new(size, ALIGNED); }));
    CHECK(operator new(opaque(size_t{1} << 62), std::nothrow) == nullptr);
    after_throw();
    keep(nullptr);
}

// With an argument, it also makes operator new fail.
int main(int count, char **) {
    kept();
    deleted(128);
    deleted(65536);
    if (count > 1) {
        fail_in_every_form();
        std::set_new_handler([] { throw std::bad_alloc(); });
        fail_in_every_form();
    }
}
