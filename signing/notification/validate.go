package notification

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
)

// The types that need no policy.
const (
	ThreatLevelChange      = "ThreatLevelChange"
	TrustLevelChange       = "TrustLevelChange"
	SecurityPropertyChange = "SecurityPropertyChange"
	ContextChange          = "ContextChange"
	ContractViolation      = "ContractViolation"
	ServiceChange          = "ServiceChange"
)

// Limits of one notification.
const (
	MaxBytes = 256 << 10
	// MaxNameBytes bounds a service, type, subtype, id or attribute name.
	MaxNameBytes  = 4096
	MaxAttributes = 256
	maxJSONDepth  = 100
)

// BuiltIn reports whether a type is one of the six that need no policy.
func BuiltIn(name string) bool {
	switch name {
	case ThreatLevelChange, TrustLevelChange, SecurityPropertyChange, ContextChange, ContractViolation, ServiceChange:
		return true
	}
	return false
}

// Validate checks everything about a parsed notification that does not depend on the cluster's state.
func (v *View) Validate() error {
	if len(v.Encoded) > MaxBytes {
		return fmt.Errorf("the notification takes %d bytes, and the limit is %d", len(v.Encoded), MaxBytes)
	}
	if len(v.Service) == 0 {
		return errors.New("service is required")
	}
	if len(v.Type) == 0 {
		return errors.New("type is required")
	}
	for i, field := range [...][]byte{v.Service, v.Type, v.Subtype, v.ID} {
		if len(field) > MaxNameBytes {
			return fmt.Errorf("%s takes %d bytes, and the limit is %d", [...]string{"service", "type", "subtype", "id"}[i], len(field), MaxNameBytes)
		}
	}
	if err := v.Value.validate(); err != nil {
		return fmt.Errorf("value %w", err)
	}
	if string(v.Type) == ThreatLevelChange || string(v.Type) == TrustLevelChange {
		if v.Value.Kind != Number {
			return fmt.Errorf("the value of a %s must be a number from 0 to 1", v.Type)
		}
		if v.Value.Number < 0 || v.Value.Number > 1 {
			return fmt.Errorf("the value of a %s must be from 0 to 1, not %v", v.Type, v.Value.Number)
		}
	}
	return v.validateAttributes()
}

func (v *View) validateAttributes() error {
	if v.AttributeCount == 0 {
		return nil
	}
	if v.AttributeCount > MaxAttributes {
		return fmt.Errorf("there are %d attributes, and the limit is %d", v.AttributeCount, MaxAttributes)
	}
	if v.orderly {
		return nil
	}
	names := make([][]byte, 0, 16)
	for attribute := range v.Attributes() {
		if len(attribute.Name) == 0 || len(attribute.Name) > MaxNameBytes {
			return fmt.Errorf("the name of attribute %d must take from 1 to %d bytes", len(names)+1, MaxNameBytes)
		}
		if err := attribute.Value.validate(); err != nil {
			return fmt.Errorf("the value of attribute %q %w", attribute.Name, err)
		}
		names = append(names, attribute.Name)
	}
	slices.SortFunc(names, bytes.Compare)
	for i := 1; i < len(names); i++ {
		if bytes.Equal(names[i-1], names[i]) {
			return fmt.Errorf("attribute %q is given twice", names[i])
		}
	}
	return v.validateLists()
}

// ValidateWithoutLists is [View.Validate] as the first release had it, to which a list is an attribute given twice.
func (v *View) ValidateWithoutLists() error {
	if v.lists == 0 {
		return v.Validate()
	}
	apart := *v
	apart.AttributeCount, apart.lists = v.AttributeCount+v.lists, 0
	return apart.Validate()
}

func (v *Value) validate() error {
	switch {
	case v.Kind == Absent:
		return errors.New("is required")
	case v.Kind == Number && (math.IsNaN(v.Number) || math.IsInf(v.Number, 0)):
		return errors.New("is not a finite number")
	case v.Kind == JSON && jsonDepth(v.Text) > maxJSONDepth:
		return fmt.Errorf("nests deeper than the limit of %d", maxJSONDepth)
	case v.Kind == JSON && !json.Valid(v.Text):
		return errors.New("is not valid JSON")
	}
	return nil
}

func jsonDepth(text []byte) int {
	depth, deepest, quoted := 0, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == '[' || c == '{'):
			depth++
			deepest = max(deepest, depth)
		case !quoted && (c == ']' || c == '}'):
			depth--
		}
	}
	return deepest
}
