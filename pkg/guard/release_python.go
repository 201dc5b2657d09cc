package guard

import (
	"slices"
	"strconv"
	"strings"

	"deps.dev/util/semver"
)

func cutPython(text string) (name, versions string) {
	if i := strings.IndexAny(text, "[(<>=!~"); i >= 0 {
		return text[:i], text[i:]
	}
	return text, ""
}

func pinnedPython(versions string) string {
	versions = versions[strings.IndexByte(versions, ']')+1:]
	for clause := range strings.SplitSeq(strings.Trim(versions, "()"), ",") {
		if strings.HasPrefix(clause, "==") && !strings.HasSuffix(clause, "*") {
			return strings.TrimLeft(clause, "=")
		}
	}
	return ""
}

// parsePythonRange reads PEP 440 clauses. It takes only the order of versions from the
// library, whose own ranges leave out epochs, local labels and some post-releases.
func parsePythonRange(versions string) (versionSet, error) {
	versions = strings.NewReplacer(" ", "", "===", "==").Replace(strings.ToLower(versions))
	if !isPythonClauses(versions) {
		return nil, errNotRange
	}
	var clauses []pythonClause
	for text := range strings.SplitSeq(versions, ",") {
		clause, err := parsePythonClause(text)
		if err != nil {
			return nil, errNotRange
		}
		clauses = append(clauses, clause)
	}
	for _, low := range clauses {
		above := func(high pythonClause) bool {
			return slices.Contains([]string{">", ">=", "=="}, low.operator) && slices.Contains([]string{"<", "<=", "=="}, high.operator) &&
				low.version.Compare(high.version) > 0 && !high.holds(low.version)
		}
		if slices.ContainsFunc(clauses, above) {
			return nil, errEmptyRange
		}
	}
	return func(v *semver.Version) bool {
		return !slices.ContainsFunc(clauses, func(c pythonClause) bool { return !c.holds(v) })
	}, nil
}

type pythonClause struct {
	operator string
	version  *semver.Version
	// end is the first version past a series such as 1.4.*, or nil if the clause has none.
	end *semver.Version
}

func parsePythonClause(text string) (c pythonClause, err error) {
	version := strings.TrimLeft(text, "<>=!~")
	c.operator = strings.TrimSuffix(text, version)
	series, inSeries := strings.CutSuffix(version, ".*")
	if inSeries {
		version = series + ".dev0"
	} else if c.operator == "~=" {
		numbers := strings.TrimSuffix(strings.TrimSuffix(version, strings.TrimLeft(version, "v0123456789!.")), ".")
		series, inSeries = numbers[:strings.LastIndexByte(numbers, '.')], true
	}
	if c.version, err = semver.PyPI.Parse(version); err != nil || !inSeries {
		return c, err
	}
	last := strings.LastIndexAny(series, "v!.") + 1
	number, err := strconv.ParseUint(series[last:], 10, 63)
	if err == nil {
		c.end, err = semver.PyPI.Parse(series[:last] + strconv.FormatUint(number+1, 10) + ".dev0")
	}
	return c, err
}

func (c pythonClause) holds(v *semver.Version) bool {
	// A local label, as in 2.1+cpu, counts only where the clause has one.
	if public, _, labelled := strings.Cut(v.String(), "+"); labelled && !strings.Contains(c.version.String(), "+") {
		v, _ = semver.PyPI.Parse(public) // as the whole did
	}
	order := v.Compare(c.version)
	equal := order == 0 || order > 0 && c.end != nil && v.Compare(c.end) < 0
	switch c.operator {
	case "==", "~=":
		return equal
	case "!=":
		return !equal
	case "<", "<=":
		return order < 0 || equal && c.operator == "<="
	}
	return order > 0 || equal && c.operator == ">="
}
