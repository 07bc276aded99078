// For AddressSanitizer to judge: clean, or with a leak if it is given an argument.
#include <stdlib.h>

#include "handshake.h"

int main(int count, char **arguments) {
    for (int block = 0; block < 10; block++) {
        free(keep(malloc(100)));
        if (count > 1) {
            keep(malloc(100));
        }
    }
    return 0;
}
