// Keeps 64 MiB in small slices, on a goroutine.
package main

var kept [][]byte

//go:noinline
func rememberRequest(size int) {
	body := make([]byte, size)
	for at := range body {
		body[at] = 1
	}
	kept = append(kept, body)
}

//go:noinline
func serve(done chan bool) {
	for request := 0; request < 4096; request++ {
		rememberRequest(16 << 10)
	}
	done <- true
}

func main() {
	done := make(chan bool)
	go serve(done)
	<-done
}
