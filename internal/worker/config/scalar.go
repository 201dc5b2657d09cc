package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/duration"
)

var (
	textUnmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()
	durationType    = reflect.TypeFor[time.Duration]()
)

// setScalar reads text as v's type asks, whatever YAML would make of it: a
// string keeps "010" and "1.10", and a number may be in quotes.
func setScalar(v reflect.Value, text string, positive bool) error {
	if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		return u.UnmarshalText([]byte(text))
	}
	switch {
	case v.Kind() == reflect.String:
		if strings.ContainsRune(text, 0) {
			return errors.New("holds a NUL")
		}
		v.SetString(text)
		return nil
	case v.Kind() == reflect.Bool:
		return setBool(v, text)
	}
	if err := setNumber(v, text); err != nil {
		return err
	}
	if positive && (v.CanInt() && v.Int() <= 0 || v.CanFloat() && v.Float() <= 0) {
		return fmt.Errorf("is %.40s; write a value above zero, or remove the key for its default", text)
	}
	return nil
}

func setBool(v reflect.Value, text string) error {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		v.SetBool(true)
	case "false", "no", "off":
		v.SetBool(false)
	default:
		return fmt.Errorf("%.40q is neither true nor false", text)
	}
	return nil
}

func setNumber(v reflect.Value, text string) error {
	switch {
	case v.Type() == durationType:
		d, err := duration.Parse(text)
		if err != nil {
			return err
		}
		v.SetInt(int64(d))
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if err != nil {
			return fmt.Errorf("%.40q is not a whole number in range; write digits, with no unit", text)
		}
		v.SetInt(n)
	case v.CanUint():
		n, err := strconv.ParseUint(text, 10, v.Type().Bits())
		if err != nil {
			return fmt.Errorf("%.40q is not a whole number in range; write digits, with no sign or unit", text)
		}
		v.SetUint(n)
	case v.CanFloat():
		f, err := strconv.ParseFloat(text, v.Type().Bits())
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return fmt.Errorf("%.40q is not a number; write one such as 2 or 0.5", text)
		}
		v.SetFloat(f)
	default:
		return fmt.Errorf("cannot be read into a Go %s", v.Type())
	}
	return nil
}
