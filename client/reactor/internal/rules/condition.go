package rules

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/tocsin/tocsin/client"
)

// A Condition compares a notification's value with a constant. The zero Condition always holds.
type Condition struct {
	operator string
	operand  client.Value
}

var (
	conditionShape = regexp.MustCompile(`(?s)^\s*value\s*(<=|>=|==|=|<|>)\s*([^\s<>=!].*?)\s*$`)
	decimal        = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	word           = regexp.MustCompile(`^\pL[\pL\pN_./:-]*$`)
)

// ParseCondition reads "value >= 0.5", "value = revoked" or `value = "not sent"`.
func ParseCondition(text string) (Condition, error) {
	parts := conditionShape.FindStringSubmatch(text)
	if parts == nil {
		return Condition{}, errors.New("write a condition such as: value >= 0.5 (with =, <, <=, > or >=)")
	}
	operator, operand := parts[1], parts[2]
	if operator == "==" {
		operator = "="
	}
	if number, ok := numberOf(client.Text(operand)); ok {
		return Condition{operator, client.Number(number)}, nil
	} else if operator != "=" {
		return Condition{}, fmt.Errorf("%s compares with one number, such as 0.5, and %.80q is none", operator, operand)
	}
	if last := len(operand) - 1; last > 0 && operand[0] == operand[last] && (operand[0] == '"' || operand[0] == '\'') {
		return Condition{operator, client.Text(operand[1:last])}, nil
	} else if !word.MatchString(operand) {
		return Condition{}, fmt.Errorf("%.80q is neither a number such as 0.5 nor one word: put text in quotes", operand)
	}
	return Condition{operator, client.Text(operand)}, nil
}

// numberOf also reads text, because an alert must not be missed for having been sent as "0.9".
func numberOf(value client.Value) (float64, bool) {
	if number, ok := value.Number(); ok {
		return number, true
	}
	number, err := strconv.ParseFloat(value.String(), 64)
	return number, err == nil && decimal.MatchString(value.String())
}

// Holds compares a value. It is not known if a number is needed and the value is none:
// such a notification neither raises an alert nor clears one.
func (c Condition) Holds(value client.Value) (holds, known bool) {
	limit, numeric := c.operand.Number()
	if !numeric {
		return c.operator == "" || value.String() == c.operand.String(), true
	}
	number, known := numberOf(value)
	return known && c.holdsFor(number, limit), known
}

func (c Condition) holdsFor(number, limit float64) bool {
	switch c.operator {
	case "<":
		return number < limit
	case "<=":
		return number <= limit
	case ">":
		return number > limit
	case ">=":
		return number >= limit
	}
	return number == limit
}

// possibleForALevel reports whether any value from 0 to 1 meets the condition.
func (c Condition) possibleForALevel() bool {
	limit, numeric := c.operand.Number()
	return c.operator == "" || numeric && (c.holdsFor(0, limit) || c.holdsFor(1, limit) || c.holdsFor(min(max(limit, 0), 1), limit))
}

func (c Condition) String() string {
	return fmt.Sprintf("value %s %v %q", c.operator, c.operand.Kind() == client.KindNumber, c.operand)
}
