package e2e

import (
	"testing"

	"github.com/tocsin/tocsin/internal/sidebyside"
)

func TestMain(m *testing.M) { sidebyside.Run(m, 3) }
