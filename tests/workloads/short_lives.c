// For each line of input, runs as many short-lived children as the line says, one in ten
// through exec, and says "done". Each leaves a block and a touched page behind.
#include <stdlib.h>
#include <sys/wait.h>

#include "handshake.h"

NOINLINE static int live_briefly(void) { return !keep(memset(keep(malloc(200000)), 1, 5000)); }

int main(int count, char **arguments) {
    if (count > 1) {
        return live_briefly();
    }
    say("ready");
    for (char line[32] = ""; read(STDIN_FILENO, line, sizeof line - 1) > 0;) {
        for (int child = 0; child < atoi(line); child++) {
            if (fork() == 0) {
                if (child % 10 == 0) {
                    execl(arguments[0], arguments[0], "child", NULL);
                }
                _exit(live_briefly());
            }
            int status;
            if (wait(&status) < 0 || status != 0) {
                return 1;
            }
        }
        say("done");
    }
    return 0;
}
