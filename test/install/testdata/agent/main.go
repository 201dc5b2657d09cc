// Command agent is a user's program, in a module of its own.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func main() {
	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	result, err := c.Do(ctx, client.Code("python", "print(6 * 7)"), client.Options{Session: "analysis"})
	fmt.Printf("%s %q %v\n", result.Status, result.Stdout, err)
	_, err = c.Do(ctx, client.Install("python", "requests"), client.Options{})
	fmt.Println(wire.CodeOf(err))
}
