package main

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:   "retained",
		Short: "List, get and delete retained messages",
		Example: `  holdfast retained list 'plant/#'
  holdfast retained get plant/line1/state
  holdfast retained delete 'plant/line1/#' --local-only`,
	}
	cmd.AddCommand(retainedListCommand(), retainedGetCommand(), retainedDeleteCommand())
	root.AddCommand(cmd)
}

func listRetained(cmd *cobra.Command, filter []string, after string, limit int) (api.RetainedList, error) {
	query := url.Values{"filter": filter, "after": {after}, "limit": {strconv.Itoa(limit)}}
	return admin.Get[api.RetainedList](cmd.Context(), connect(), "/api/v1/retained?"+query.Encode())
}

func retainedListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [FILTER]",
		Short:   "List retained messages, by topic",
		Example: "  holdfast retained list 'plant/+/state'\n  holdfast retained list '$SYS/#'",
		Args:    cobra.MaximumNArgs(1),
	}
	limit, asJSON := limitFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		listed := []api.RetainedEntry{}
		for after, more := "", true; more; {
			page, err := listRetained(cmd, args, after, limit.page(len(listed)))
			if err != nil {
				return err
			}
			listed, after = append(listed, page.Messages...), page.Next
			more = after != "" && limit.goesOn(cmd, len(listed), max(page.Total, len(listed)+1))
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), listed)
		}
		return cli.PrintRetained(cmd.OutOrStdout(), listed)
	}
	return cmd
}

func retainedGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get TOPIC",
		Short:   "Show one retained message in full",
		Example: "  holdfast retained get plant/line1/state\n  holdfast retained get camera/last --raw > photo.jpg",
		Args:    cobra.ExactArgs(1),
	}
	asJSON, raw := jsonFlag(cmd), cmd.Flags().Bool("raw", false, "write only the payload, byte for byte")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		m, err := admin.Get[api.Message](cmd.Context(), connect(), "/api/v1/retained/get?"+url.Values{"topic": args}.Encode())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return cli.PrintJSON(cmd.OutOrStdout(), m)
		case *raw:
			_, err = cmd.OutOrStdout().Write(append(m.PayloadBase64, m.Payload...))
			return err
		}
		return cli.PrintMessage(cmd.OutOrStdout(), m)
	}
	return cmd
}

func retainedDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete FILTER",
		Short: "Delete the retained messages that match a filter",
		Long: `Delete the retained messages that match a filter, by publishing an empty retained message on each
topic. Subscribers get it, and routes carry it on, so the value goes upstream too.

With --local-only nothing is published: only this broker forgets the values.`,
		Example: "  holdfast retained delete 'plant/line1/#'\n  holdfast retained delete plant/line1/state --local-only --yes",
		Args:    cobra.ExactArgs(1),
	}
	var request api.RetainedDeletion
	cmd.Flags().BoolVar(&request.LocalOnly, "local-only", false, "keep the deletion from crossing a bridge")
	confirm, asJSON := confirmation(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "" {
			return cli.Usage(errors.New("the filter is empty; write '#' for all"))
		}
		found, err := listRetained(cmd, args, "", 1)
		if err != nil {
			return err
		}
		request.Filter, request.AsOf = args[0], found.AsOf
		scope := "here, and wherever a route carries their topics"
		if request.LocalOnly {
			scope = "on this broker only"
		}
		if found.Total > 0 {
			if err := confirm(fmt.Sprintf("Delete %s matching %s, %s?", countRetained(found.Total), cli.Escape(args[0]), scope)); err != nil {
				return err
			}
		}
		result, err := admin.Post[api.RetainedDeleted](cmd.Context(), connect(), "/api/v1/retained/delete", request)
		if err != nil {
			return err
		} else if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), result)
		}
		if result.Spared > 0 {
			cmd.PrintErrf("Spared %s that came meanwhile.\n", countRetained(result.Spared))
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Deleted %s.\n", countRetained(result.Deleted))
		return err
	}
	return cmd
}

func countRetained(count int) string {
	return cli.Count(count, "retained message", "retained messages")
}
