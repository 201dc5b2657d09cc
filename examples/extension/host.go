//go:build wasip1

package main

import (
	"encoding/json"
	"errors"
)

// This file is all that an extension needs to call its host. Copy it.

//go:wasmimport sandyard http_request
func httpRequest(request *byte, size uint32) (replySize uint32)

//go:wasmimport sandyard invoke
func invoke(request *byte, size uint32) (replySize uint32)

//go:wasmimport sandyard read_reply
func readReply(into *byte)

// call passes JSON to httpRequest or invoke, and decodes the reply.
func call(function func(*byte, uint32) uint32, request, reply any) error {
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	answer := make([]byte, function(&text[0], uint32(len(text))))
	readReply(&answer[0])
	var failure struct {
		Error *struct{ Code, Message string }
	}
	if json.Unmarshal(answer, &failure) == nil && failure.Error != nil {
		return errors.New(failure.Error.Code + ": " + failure.Error.Message)
	}
	return json.Unmarshal(answer, reply)
}
