package config

import (
	"math"
	"reflect"
	"slices"
	"strconv"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A limit describes one field of providers.Limits, which is a number or a list of host paths.
type limit struct {
	// name is its key in a policy, and what a provider that enforces it claims.
	name  wire.Limit
	field func(*providers.Limits) any // returns a pointer
	// least and most keep out numbers that a provider's arithmetic would round or wrap into no limit.
	least, most float64
	// byDefault applies where the provider enforces it. With required, one that shares
	// a machine among sandboxes must enforce it. A default is part of every profile's Digest.
	byDefault int64
	required  bool
	// resource, if set, puts the number into the advert's typed resources.
	resource func(*wire.Resources, float64)
}

// limits drives loading, printing, enforcement and the advert. Digest depends on its order.
var limits = []limit{
	{name: wire.LimitFSRead, field: func(l *providers.Limits) any { return &l.ReadPaths }},
	{name: wire.LimitFSWrite, field: func(l *providers.Limits) any { return &l.WritePaths }},
	{
		name: wire.LimitCPU, field: func(l *providers.Limits) any { return &l.CPU }, least: 0.01, most: 1 << 16,
		resource: func(r *wire.Resources, cores float64) { r.MilliCPU = int64(math.Round(cores * 1000)) },
	},
	{
		name: wire.LimitMemory, field: func(l *providers.Limits) any { return &l.MemoryMB }, least: 1, most: math.MaxInt32, byDefault: 4096, required: true,
		resource: func(r *wire.Resources, mb float64) { r.MemoryMB = int64(mb) },
	},
	{name: wire.LimitPids, field: func(l *providers.Limits) any { return &l.Pids }, least: 1, most: 1 << 22, byDefault: 1024},
	{
		name: wire.LimitDisk, field: func(l *providers.Limits) any { return &l.DiskMB }, least: 1, most: math.MaxInt32,
		resource: func(r *wire.Resources, mb float64) { r.DiskMB = int64(mb) },
	},
}

func (row limit) value(p *Policy) reflect.Value { return reflect.ValueOf(row.field(&p.Limits)).Elem() }

// number returns the limit's value, or zero for a list.
func (row limit) number(p *Policy) float64 {
	if value, float := row.value(p), reflect.TypeFor[float64](); value.CanConvert(float) {
		return value.Convert(float).Float()
	}
	return 0
}

func limitKeys() (keys []string) {
	for _, row := range limits {
		keys = append(keys, string(row.name))
	}
	return keys
}

// limits fills p.Limits from the policy under key, and adds those that it sets to p.Set.
func (l *loader) limits(key keyPath, p *Policy) {
	for _, row := range limits {
		at := key.child(string(row.name))
		if l.at(at) == nil {
			if row.byDefault != 0 {
				row.value(p).Set(reflect.ValueOf(row.byDefault).Convert(row.value(p).Type()))
			}
			continue
		}
		l.decode(at, row.field(&p.Limits))
		paths, isList := row.value(p).Interface().([]string)
		each(at, paths, l.path)
		if number := row.number(p); number < row.least || number > row.most {
			l.fail(at, "must be from %v to %.0f", row.least, row.most)
		}
		if !isList || len(paths) > 0 {
			p.Set = append(p.Set, row.name)
		}
	}
}

// RequiredDefaults lists the limits that the file leaves out, and that a provider
// which shares a machine among sandboxes must enforce all the same.
func (p *Policy) RequiredDefaults() (names []wire.Limit) {
	for _, row := range limits {
		if row.required && !slices.Contains(p.Set, row.name) {
			names = append(names, row.name)
		}
	}
	return names
}

// Advertise adds to public.Limits and public.Resources each number that the provider enforces.
func (p *Policy) Advertise(public *wire.Profile) {
	for _, row := range limits {
		number := row.number(p)
		if number == 0 || !slices.Contains(public.Capabilities.Enforces, row.name) {
			continue
		}
		public.Limits[string(row.name)] = strconv.FormatFloat(number, 'f', -1, 64)
		if row.resource != nil {
			row.resource(&public.Resources, number)
		}
	}
}
