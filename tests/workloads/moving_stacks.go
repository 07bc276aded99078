// Calls C's allocator from goroutines whose stacks grow, and so move, all the while. It leaks 400
// blocks of 1,000 bytes in leak_from_c, and prints a sum that a damaged stack would change.
package main

/*
#include <stdlib.h>

__attribute__((noinline)) void leak_from_c(void) {
	void *volatile block = malloc(1000);
	free(realloc(calloc(10, 10), 5000));
}
*/
import "C"

import (
	"fmt"
	"runtime"
)

func descend(depth int) int {
	var ballast [128]int
	ballast[depth%128] = depth
	if depth == 0 {
		runtime.GC()
		return 0
	}
	if depth%10 == 0 {
		C.leak_from_c()
	}
	return descend(depth-1) + ballast[depth%128]
}

func main() {
	sums := make(chan int)
	for worker := 0; worker < 8; worker++ {
		go func() { sums <- descend(500) }()
	}
	total := 0
	for worker := 0; worker < 8; worker++ {
		total += <-sums
	}
	fmt.Println(total)
}
