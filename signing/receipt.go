package signing

import (
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
)

// VerifyReceipt checks a receipt offline, from the root key down, and returns its record.
func (c *Cluster) VerifyReceipt(receipt *api.Receipt) (*api.Record, error) {
	roster, err := c.VerifyRoster(receipt.GetRoster())
	if err != nil {
		return nil, err
	}
	ledger, err := roster.VerifyQuorum(Commit, receipt.GetCertificate())
	if err != nil {
		return nil, err
	}
	return ledger.VerifyRecord(receipt)
}

// VerifyRecord returns a receipt's record if it is in this ledger. It is the last
// step of [Cluster.VerifyReceipt], for callers who have already checked the certificate.
func (t Tree) VerifyRecord(receipt *api.Receipt) (*api.Record, error) {
	if !t.Includes(receipt.GetIndex(), receipt.GetRecord(), receipt.GetPath()) {
		return nil, invalid("the record is not in the certified ledger")
	}
	record := new(api.Record)
	if err := proto.Unmarshal(receipt.Record, record); err != nil {
		return nil, invalid("record: %v", err)
	}
	return record, nil
}
