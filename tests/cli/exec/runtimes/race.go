// Prints the order in which its goroutines reached a channel.
package main

import (
	"fmt"
	"time"
)

func main() {
	arrivals := make(chan rune)
	for name := 'a'; name <= 'f'; name++ {
		go func(name rune) {
			for round := 0; round < 10; round++ {
				arrivals <- name
				time.Sleep(time.Microsecond)
			}
		}(name)
	}
	order := make([]rune, 60)
	for place := range order {
		order[place] = <-arrivals
	}
	time.Sleep(time.Minute)
	fmt.Println("order", string(order))
}
