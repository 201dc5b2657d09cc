// Command probe is an extension that tries what its input names. It is built beside the example's host.go.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"time"
)

var hoard [][]byte

func main() {
	var in struct {
		Do      string
		Request json.RawMessage
	}
	if err := json.NewDecoder(os.Stdin).Decode(&in); err != nil {
		panic(err)
	}
	var reply json.RawMessage
	var err error
	switch in.Do {
	case "http":
		err = call(httpRequest, in.Request, &reply)
	case "invoke":
		err = call(invoke, in.Request, &reply)
	case "look":
		_, unreadable := os.ReadDir("/")
		reply = fmt.Appendf(nil, `{"variables":%d,"files":%t}`, len(os.Environ()), unreadable == nil)
	case "spin":
		for {
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "hog":
		for {
			hoard = append(hoard, make([]byte, 8<<20))
		}
	case "flood":
		for {
			os.Stdout.Write(make([]byte, 4096))
		}
	}
	if err != nil {
		reply, _ = json.Marshal(map[string]string{"failed": err.Error()})
	}
	os.Stdout.Write(reply)
}
