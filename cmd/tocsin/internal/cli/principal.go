package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
)

// principalEdit is what `principal add` and `principal update` do to a principal.
type principalEdit struct {
	roles, keys, attributes             []string
	dropRoles, dropKeys, dropAttributes []string
}

func principalCommand() *cobra.Command {
	var f adminFlags
	var edit principalEdit
	command := &cobra.Command{Use: "principal", Short: "List and change who holds which roles and keys", GroupID: groupAdmin}
	f.bind(command)

	list := &cobra.Command{Use: "list", Short: "List the principals", Args: cobra.NoArgs}
	list.RunE = f.connected(func(command *cobra.Command, connection *client.Client, _ []string) error {
		principals, err := connection.Principals(command.Context())
		if err != nil {
			return err
		}
		return printList(command.OutOrStdout(), f.json, principals, "NAME\tROLES\tATTRIBUTES\tKEYS", func(p client.Principal) []string {
			var keys []string
			for _, key := range p.Keys {
				keys = append(keys, key.String())
			}
			return []string{word(p.Name), words(p.Roles), describePairs(p.Attributes), words(keys)}
		})
	})

	add := &cobra.Command{
		Use: "add NAME", Short: "Add a principal", Args: cobra.ExactArgs(1),
		Example: `  tocsin principal add scanner --role publisher --public-key "$(tocsin keygen scanner.key)"`,
		RunE:    f.connected(edit.run(&f, false)),
	}
	edit.bind(add)
	cobra.CheckErr(add.MarkFlagRequired("public-key"))

	update := &cobra.Command{
		Use: "update NAME", Short: "Give a principal roles, keys and attributes, or take them away", Args: cobra.ExactArgs(1),
		Example: "  tocsin principal update scanner --public-key NEW --revoke-key OLD",
		RunE:    f.connected(edit.run(&f, true)),
	}
	edit.bind(update)
	update.Flags().StringSliceVar(&edit.dropRoles, "remove-role", nil, "take this `role` away; repeatable")
	update.Flags().StringSliceVar(&edit.dropKeys, "revoke-key", nil, "revoke this public `key`; repeatable")
	update.Flags().StringArrayVar(&edit.dropAttributes, "remove-attr", nil, "remove the attribute with this `name`; repeatable")
	update.MarkFlagsOneRequired("role", "public-key", "attr", "remove-role", "revoke-key", "remove-attr")

	remove := &cobra.Command{Use: "remove NAME", Short: "Remove a principal, with its keys and durable subscriptions", Args: cobra.ExactArgs(1)}
	remove.RunE = f.connected(func(command *cobra.Command, connection *client.Client, args []string) error {
		return f.changeNow(command, connection, &api.Command{Action: &api.Command_RemovePrincipal{RemovePrincipal: args[0]}})
	})
	command.AddCommand(list, f.changing(add), f.changing(update), f.changing(remove))
	return command
}

func (e *principalEdit) bind(command *cobra.Command) {
	command.Flags().StringSliceVar(&e.roles, "role", nil, "give it this `role`, such as admin, ledger_auditor or one that the policy names; repeatable")
	command.Flags().StringSliceVar(&e.keys, "public-key", nil, "give it this public `key`, as keygen prints it; repeatable")
	command.Flags().StringArrayVar(&e.attributes, "attr", nil, "set an attribute for the policy to read, as `name=text`; repeatable")
}

func (e *principalEdit) run(f *adminFlags, exists bool) func(*cobra.Command, *client.Client, []string) error {
	return func(command *cobra.Command, connection *client.Client, args []string) error {
		// The settings come first, so that their revision is no newer than the list.
		settings, err := connection.Settings(command.Context())
		if err != nil {
			return err
		}
		principals, err := connection.Principals(command.Context())
		if err != nil {
			return err
		}
		principal := client.Principal{Name: args[0]}
		switch at := slices.IndexFunc(principals, func(p client.Principal) bool { return p.Name == args[0] }); {
		case at >= 0 && exists:
			principal = principals[at]
		case at >= 0:
			return fmt.Errorf("there is a principal %q already: change it with 'tocsin principal update'", args[0])
		case exists:
			return fmt.Errorf("there is no principal %q", args[0])
		}
		changed, err := e.apply(principal)
		if err != nil {
			return err
		}
		return f.change(command, connection, settings, &api.Command{Action: &api.Command_PutPrincipal{PutPrincipal: changed}})
	}
}

// apply fails on taking away what is not there: a mistyped revocation must not look done.
func (e *principalEdit) apply(p client.Principal) (*api.Principal, error) {
	keys, err := parsePublicKeys("public-key", e.keys)
	if err != nil {
		return nil, err
	}
	dropKeys, err := parsePublicKeys("revoke-key", e.dropKeys)
	if err != nil {
		return nil, err
	}
	attributes, err := assignments("attr", e.attributes)
	if err != nil {
		return nil, err
	}
	changed := &api.Principal{Name: p.Name, Attributes: map[string]string{}}
	if changed.Roles, err = editSet(p.Roles, trimAll(e.roles), trimAll(e.dropRoles)); err != nil {
		return nil, fmt.Errorf("%q has no role %w", p.Name, err)
	}
	if keys, err = editSet(p.Keys, keys, dropKeys); err != nil {
		return nil, fmt.Errorf("%q has no key %w", p.Name, err)
	}
	for _, key := range keys {
		changed.Keys = append(changed.Keys, key[:])
	}
	kept, err := editSet(slices.Collect(maps.Keys(p.Attributes)), nil, e.dropAttributes)
	if err != nil {
		return nil, fmt.Errorf("%q has no attribute %w", p.Name, err)
	}
	for _, name := range kept {
		changed.Attributes[name] = p.Attributes[name]
	}
	maps.Copy(changed.Attributes, attributes)
	return changed, nil
}

func trimAll(texts []string) (trimmed []string) {
	for _, text := range texts {
		trimmed = append(trimmed, strings.TrimSpace(text))
	}
	return trimmed
}

// editSet's error is the first element to drop that is absent.
func editSet[T comparable](set, add, drop []T) (edited []T, err error) {
	for _, element := range drop {
		if !slices.Contains(set, element) {
			return nil, fmt.Errorf("%q", fmt.Sprint(element))
		}
	}
	for _, element := range slices.Concat(set, add) {
		if !slices.Contains(drop, element) && !slices.Contains(edited, element) {
			edited = append(edited, element)
		}
	}
	return edited, nil
}

func parsePublicKeys(flag string, texts []string) ([]signing.PublicKey, error) {
	keys := make([]signing.PublicKey, len(texts))
	for i, text := range texts {
		var err error
		if keys[i], err = signing.ParsePublicKey(text); err != nil {
			return nil, usagef("--%s: %w; 'tocsin keygen --public FILE' prints that of a key file", flag, err)
		}
	}
	return keys, nil
}

func describePairs(pairs map[string]string) string {
	if len(pairs) == 0 {
		return "-"
	}
	var described []string
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		described = append(described, word(name)+"="+word(pairs[name]))
	}
	return strings.Join(described, " ")
}
