package signing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes bounds a key, cluster or credentials file.
const maxFileBytes = 1 << 20

// LoadKey reads a private key file.
func LoadKey(path string) (*PrivateKey, error) {
	return load(path, func(text []byte) (*PrivateKey, error) {
		key := new(PrivateKey)
		return key, key.UnmarshalText(text)
	})
}

// Save writes the key to a new file that only its owner can read.
func (k *PrivateKey) Save(path string) error {
	text, err := k.MarshalText()
	if err != nil {
		return err
	}
	return createFile(path, text, 0o600)
}

func load[T any](path string, parse func([]byte) (*T, error)) (*T, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes", path, maxFileBytes)
	}
	value, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// createFile never overwrites: what it would replace may be the only copy of a key.
func createFile(path string, data []byte, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// A fileHeader starts every JSON file of this package.
type fileHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

func encodeJSON(value any) ([]byte, error) {
	text, err := json.MarshalIndent(value, "", "  ")
	return append(text, '\n'), err
}

func decodeJSON(text []byte, format string, value any) error {
	var header fileHeader
	if err := json.Unmarshal(text, &header); err != nil {
		if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), err)
		}
		return fmt.Errorf("not a %s file: %w", format, err)
	}
	if header.Format != format {
		return fmt.Errorf("not a %s file: its format is %q", format, header.Format)
	}
	if header.Version != formatVersion {
		return fmt.Errorf("this is version %d of the %s format, and this program reads version %d", header.Version, format, formatVersion)
	}
	return json.Unmarshal(text, value)
}
