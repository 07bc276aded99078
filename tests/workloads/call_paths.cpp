// The paths and sizes of call_paths.c, through operator new and the standard containers.
#include <thread>
#include <vector>

#include "handshake.h"

NOINLINE static char *obtain(size_t bytes) { return static_cast<char *>(keep(new char[bytes])); }

struct Node {
    char bytes[48];
};

NOINLINE static void hot_loop() {
    for (int round = 0; round < 20000; round++) {
        Node *node = static_cast<Node *>(keep(new Node));
        if (round % 10 != 0) {
            delete node;
        }
    }
}

NOINLINE static void load_index() {
    for (int entry = 0; entry < 100; entry++) {
        obtain(1001);
    }
}

NOINLINE static void spike() {
    std::vector<char> scratch(8000000);
    keep(scratch.data());
}

NOINLINE static void descend(int depth) {
    if (depth == 0) {
        obtain(777);
    } else {
        descend(depth - 1);
    }
    keep(nullptr);
}

NOINLINE static void worker() {
    obtain(300000);
    keep(nullptr);
}

int main() {
    hot_loop();
    load_index();
    spike();
    descend(200);
    std::thread(worker).join();
}
