package cli

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
)

const maxProposalBytes = 1 << 20

func proposalCommand() *cobra.Command {
	var f adminFlags
	command := &cobra.Command{
		Use: "proposal", Short: "Review, approve and submit a change that needs several admins", GroupID: groupAdmin,
		Long: `Review, approve and submit a change that needs several admins.

One admin adds --propose FILE to the command that makes the change. Others read it with "show"
and sign it with "approve", both offline. Any admin then submits it. A proposal lapses as soon
as the cluster accepts any admin command.`,
	}
	f.bind(command)
	command.AddCommand(&cobra.Command{
		Use: "show FILE", Short: "Print what a proposal would do, and who has approved it", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			proposal, err := f.loadProposal(args[0])
			if err != nil {
				return err
			}
			return printProposal(command.OutOrStdout(), f.json, proposal)
		},
	}, &cobra.Command{
		Use: "approve FILE", Short: "Add your approval to a proposal", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			proposal, err := f.loadProposal(args[0])
			if err != nil {
				return err
			}
			key, err := f.key()
			if err != nil {
				return err
			}
			proposal.Approve(key)
			draft := fmt.Sprintf("%s.%d.tmp", args[0], os.Getpid())
			if err := createProposal(draft, proposal); err != nil {
				return err
			}
			if err := os.Rename(draft, args[0]); err != nil {
				return errors.Join(err, os.Remove(draft))
			}
			return printProposal(command.OutOrStdout(), f.json, proposal)
		},
	}, &cobra.Command{
		Use: "submit FILE", Short: "Send a proposal to the cluster, with your approval too", Args: cobra.ExactArgs(1),
		RunE: f.connected(func(command *cobra.Command, connection *client.Client, args []string) error {
			proposal, err := f.loadProposal(args[0])
			if err != nil {
				return err
			}
			if _, err := connection.Enact(command.Context(), proposal); err != nil {
				return err
			}
			return f.done(command, "accepted", summarise(proposal.Command()))
		}),
	})
	return command
}

func (f *adminFlags) loadProposal(path string) (*client.Proposal, error) {
	cluster, err := f.cluster()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxProposalBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxProposalBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes", path, maxProposalBytes)
	}
	proposal := new(client.Proposal)
	if err := proposal.UnmarshalJSON(bytes.TrimPrefix(text, []byte("\uFEFF"))); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if !bytes.Equal(proposal.Command().Cluster, cluster.ID[:]) {
		return nil, fmt.Errorf("%s: the proposal is for another cluster", path)
	}
	return proposal, nil
}

// createProposal never overwrites, since the file may hold others' approvals.
func createProposal(path string, proposal *client.Proposal) error {
	text, err := proposal.MarshalJSON()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func printProposal(out io.Writer, asJSON bool, proposal *client.Proposal) error {
	change := proposal.Command()
	if asJSON {
		type shown struct {
			Change    string              `json:"change"`
			Revision  uint64              `json:"revision"`
			Policy    string              `json:"policy,omitempty"`
			Approvers []signing.PublicKey `json:"approvers"`
		}
		return printList(out, true, []shown{{summarise(change), change.GetRevision(), change.GetApplyPolicy(), proposal.Approvers()}}, "", nil)
	}
	text := fmt.Sprintf("change: %s\nat revision: %d\n", summarise(change), change.GetRevision())
	for line := range strings.Lines(printableLines(change.GetApplyPolicy())) {
		text += "  | " + line
	}
	for _, key := range proposal.Approvers() {
		text += "approved by: " + key.String() + "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}

// printableLines is printable for text of many lines.
func printableLines(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(printable(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")) + "\n")
	}
	return out.String()
}

// summarise says on one line what a command does.
func summarise(command *api.Command) string {
	switch action := command.Action.(type) {
	case *api.Command_PutPrincipal:
		p := action.PutPrincipal
		var keys []string
		for _, key := range p.Keys {
			keys = append(keys, hex.EncodeToString(key))
		}
		return fmt.Sprintf("set principal %s to roles: %s; attributes: %s; keys: %s", word(p.Name), words(p.Roles), describePairs(p.Attributes), words(keys))
	case *api.Command_RemovePrincipal:
		return "remove principal " + word(action.RemovePrincipal)
	case *api.Command_ApplyPolicy:
		return "apply a policy of " + counted(strings.Count(strings.TrimSuffix(action.ApplyPolicy, "\n"), "\n")+1, "line")
	case *api.Command_SetRetention:
		return "set retention to " + describeRetention(action.SetRetention.AgeSeconds, action.SetRetention.Bytes)
	case *api.Command_SetApprovals:
		return "make each change need " + counted(int(action.SetApprovals), "admin")
	case *api.Command_Refresh:
		return fmt.Sprintf("refresh: %s, slot %d", strings.ToLower(strings.TrimPrefix(action.Refresh.Action.String(), "ACTION_")), action.Refresh.Slot)
	}
	return "nothing"
}
