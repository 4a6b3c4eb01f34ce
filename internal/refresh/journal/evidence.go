package journal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/disk"
)

const (
	// Proofs have a file of their own, so that a flood of complaints cannot push one out.
	proofsFile     = "proofs.jsonl"
	complaintsFile = "complaints.jsonl"
	// maxEvidenceBytes is the size at which a file is renamed to end in ".1", over the one before.
	maxEvidenceBytes = 16 << 20
)

// KindProof is the kind of evidence that needs nobody's word.
const KindProof = "proof"

// Evidence is one line of an evidence file.
type Evidence struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Epoch   uint64    `json:"epoch"`
	Kind    string    `json:"kind"`
	Accused string    `json:"accused,omitempty"`
	Accuser string    `json:"accuser,omitempty"`
	Detail  string    `json:"detail,omitempty"`
	// Roster is a serialized api.SignedRoster, by which anyone can check Signed.
	Roster []byte `json:"roster,omitempty"`
	// Signed is a serialized peerapi.Equivocation for a proof, and an api.Attestation for a complaint.
	Signed []byte `json:"signed,omitempty"`
}

// Record adds evidence to its file.
func (j *Journal) Record(evidence Evidence) error {
	path := filepath.Join(j.dir, complaintsFile)
	if evidence.Kind == KindProof {
		path = filepath.Join(j.dir, proofsFile)
	}
	if info, err := os.Stat(path); err == nil && info.Size() >= maxEvidenceBytes {
		if err := os.Rename(path, path+".1"); err != nil {
			return err
		}
	}
	evidence.Version = version
	line, err := json.Marshal(evidence)
	if err != nil {
		return err
	}
	return disk.Append(path, append(line, '\n'))
}

// Recent returns the last few pieces of evidence, oldest first. It drops what a crash left of a last line.
func (j *Journal) Recent(few int) ([]Evidence, error) {
	var recent []Evidence
	for _, name := range []string{complaintsFile, proofsFile} {
		path := filepath.Join(j.dir, name)
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		whole := bytes.LastIndexByte(text, '\n') + 1
		if whole < len(text) {
			if err := os.Truncate(path, int64(whole)); err != nil {
				return nil, err
			}
		}
		lines := slices.Collect(bytes.Lines(text[:whole]))
		for _, line := range lines[max(len(lines)-few, 0):] {
			// A damaged line stays in the file for whoever investigates, and must not stop the refresher.
			if evidence := (Evidence{}); json.Unmarshal(line, &evidence) == nil {
				recent = append(recent, evidence)
			}
		}
	}
	slices.SortStableFunc(recent, func(a, b Evidence) int { return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), a.Time.Compare(b.Time)) })
	return recent[max(len(recent)-few, 0):], nil
}
