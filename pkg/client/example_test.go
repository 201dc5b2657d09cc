package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func Example() {
	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{}) // $SANDYARD_CREDS, or else the local fleet
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	result, err := c.Do(ctx, client.Command("echo hello; exit 3"), client.Options{})
	fmt.Printf("%s, exit code %d, %q, %v\n", result.Status, result.ExitCode, result.Stdout, err)
	// Output: completed, exit code 3, "hello\n", <nil>
}

// Requests of one session share its files.
func ExampleWriteFile() {
	ctx, c := context.Background(), connect()
	defer c.Close()

	o := client.Options{Session: "report"}
	if _, err := c.Do(ctx, client.WriteFile("in/words", []byte("b\na\n"), 0o644), o); err != nil {
		log.Print(err)
	}
	o.Stdout = os.Stdout // as it comes
	_, _ = c.Do(ctx, client.Argv("sort", "in/words"), o)
	// Output:
	// a
	// b
}

// A context keeps its variables, and gives the last expression's value.
func ExampleCode_context() {
	ctx, c := context.Background(), connect()
	defer c.Close()

	o := client.Options{Session: "analysis", Context: "main"}
	for _, cell := range []string{"data = [1, 2, 6]", "sum(data) / len(data)"} {
		result, _ := c.Do(ctx, client.Code("python", cell), o)
		for _, output := range result.Outputs {
			fmt.Printf("%s: %s\n", output.Mime, output.Data)
		}
	}
	// Output: text/plain: 3.0
}

// A refusal has a code, and says whether trying again can help.
func ExampleInstall() {
	c := connect()
	defer c.Close()

	result, err := c.Do(context.Background(), client.Install("python", "pandas"), client.Options{})
	fmt.Println(result.Status, wire.CodeOf(err), result.Error.Retryable)
	// Output: refused permission_denied false
}

// A task's handle works in any process, so a result need not be lost with the program that asked for it.
func ExampleClient_Task() {
	ctx, c := context.Background(), connect()
	defer c.Close()

	started, _ := c.Do(ctx, client.Command("tr a-z A-Z"), client.Options{Session: "jobs", Background: true})
	task, err := c.Task(started.Task, nil, nil)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(started.Status, task.Write(ctx, []byte("quiet\n")), task.CloseInput(ctx))
	result, _ := task.Wait(ctx)
	fmt.Printf("%s %s", result.Status, result.Stdout)
	// Output:
	// pending <nil> <nil>
	// completed QUIET
}
