package expr

import (
	"math"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// A Table is constant data that expressions can name.
type Table struct{ value ref.Val }

// Scalar makes a table of one string, float64 or bool.
func Scalar(value any) Table { return Table{types.DefaultTypeAdapter.NativeToValue(value)} }

// List makes a table of strings, float64s and bools.
func List(elements []any) Table {
	list := &set{Lister: types.NewDynamicList(types.DefaultTypeAdapter, elements), members: map[string]bool{}}
	for _, element := range elements {
		list.members[Text(element)] = true
	}
	return Table{list}
}

// Map makes a table of tables.
func Map(entries map[string]Table) Table {
	values := make(map[ref.Val]ref.Val, len(entries))
	for key, entry := range entries {
		values[types.String(key)] = entry.value
	}
	return Table{types.NewRefValMap(types.DefaultTypeAdapter, values)}
}

// A set is a list whose members are found by their text, so that a code is in it whether
// it was published as 1234 or as "1234". A list of things to withhold would otherwise fail open.
type set struct {
	traits.Lister
	members map[string]bool
}

func (s *set) Contains(value ref.Val) ref.Val {
	text, ok := keyText(value)
	if !ok {
		return types.NewErr("a table cannot hold a %s", value.Type().TypeName())
	}
	return types.Bool(s.members[text])
}

// Text spells a string, float64 or bool for use as a key.
func Text(value any) string {
	switch value := value.(type) {
	case float64:
		if value == 0 {
			return "0" // not "-0"
		}
		return strconv.FormatFloat(value, 'f', -1, 64)
	case bool:
		return strconv.FormatBool(value)
	}
	text, _ := value.(string)
	return text
}

func keyText(value ref.Val) (string, bool) {
	if text, ok := value.(types.String); ok {
		return string(text), true
	}
	plain := scalar(value)
	return Text(plain), plain != nil
}

// scalar returns nil for what no field can hold.
func scalar(value ref.Val) any {
	switch value := value.(type) {
	case types.String:
		return string(value)
	case types.Bool:
		return bool(value)
	case types.Int:
		return float64(value)
	case types.Uint:
		return float64(value)
	case types.Double:
		if number := float64(value); !math.IsNaN(number) && !math.IsInf(number, 0) {
			return number
		}
	}
	return nil
}
