package signing

import "github.com/tocsin/tocsin/api"

// RequestExport asks the broker with the given TLS key for a backup.
func RequestExport(key *PrivateKey, broker Hash) *api.ExportRequest {
	public := key.Public()
	return &api.ExportRequest{Key: public[:], Signature: key.sign(labelExport, broker[:])}
}

// VerifyExport returns the key that asks the broker with the given TLS key for a backup.
func VerifyExport(request *api.ExportRequest, broker Hash) (PublicKey, error) {
	if len(request.GetKey()) != len(PublicKey{}) || !PublicKey(request.Key).verify(request.Signature, labelExport, broker[:]) {
		return PublicKey{}, invalid("the request for a backup is not signed for this broker")
	}
	return PublicKey(request.Key), nil
}

// An Origin is the backup that a restored generation starts from.
type Origin struct {
	Size uint64 `json:"size"`
	Root Hash   `json:"root"`
	// Epoch and Semantics are those of the backup's last roster.
	Epoch     uint64 `json:"epoch"`
	Semantics uint32 `json:"semantics"`
}
