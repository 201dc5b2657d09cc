//go:build !linux

package guest

import "errors"

func nest(string) error { return errors.New("only Linux has containers") }

func serveNested(argument string) error { return nest(argument) }
