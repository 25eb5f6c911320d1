package main

import (
	"fmt"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
)

const whoseSession = "the session of this user `NAME`, where several users have the client ID"

func init() {
	cmd := &cobra.Command{
		Use:   "clients",
		Short: "List, show, kick, purge and delete the local broker's clients",
		Example: `  holdfast clients list
  holdfast clients show press-1
  holdfast clients purge press-1`,
	}
	cmd.AddCommand(clientsListCommand(), clientsShowCommand(),
		clientActionCommand(api.ClientKick, "Disconnect a client",
			"Disconnect a client. Its will is published, and a persistent session stays. It may connect again."),
		clientActionCommand(api.ClientPurge, "Empty a client's queue",
			"Discard the messages that are queued for a client. Its filters and its connection stay, and so does a QoS 2 delivery that has begun."),
		clientActionCommand(api.ClientDelete, "End a client's session",
			"Disconnect a client, and discard its session with its filters and its queue. Its will is published."))
	root.AddCommand(cmd)
}

func clientsListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [TEXT]",
		Short:   "List clients, longest queue first",
		Long:    "List the local broker's sessions, longest queue first. TEXT is a part of the client ID or the user name, in any case.",
		Example: "  holdfast clients list\n  holdfast clients list press --json",
		Args:    cobra.MaximumNArgs(1),
	}
	limit, asJSON := limitFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		listed, client := []api.ClientEntry{}, connect()
		for more := true; more; {
			query := url.Values{"search": args, "offset": {strconv.Itoa(len(listed))}, "limit": {strconv.Itoa(limit.page(len(listed)))}}
			page, err := admin.Get[api.ClientList](cmd.Context(), client, "/api/v1/clients?"+query.Encode())
			if err != nil {
				return err
			}
			listed = append(listed, page.Clients...)
			more = len(page.Clients) > 0 && limit.goesOn(cmd, len(listed), page.Matching)
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), listed)
		}
		return cli.PrintClients(cmd.OutOrStdout(), listed)
	}
	return cmd
}

// rowLimit is the value of --limit, for a listing that comes in pages.
type rowLimit struct{ rows *uint }

func limitFlag(cmd *cobra.Command) rowLimit {
	return rowLimit{cmd.Flags().Uint("limit", 0, "list at most this many (default all)")}
}

func (l rowLimit) page(listed int) int {
	if *l.rows == 0 {
		return admin.MaxBrokerRows
	}
	return int(min(admin.MaxBrokerRows, *l.rows-uint(listed)))
}

// goesOn reports whether another page is wanted, and says so if the limit leaves some out.
func (l rowLimit) goesOn(cmd *cobra.Command, listed, total int) bool {
	if listed < total && uint(listed) == *l.rows {
		cmd.PrintErrf("These are the first %d of %d.\n", listed, total)
		return false
	}
	return listed < total
}

func showClient(cmd *cobra.Command, name api.ClientName) (api.ClientDetail, error) {
	query := url.Values{"id": {name.ID}}
	if name.Username != nil {
		query.Set("username", *name.Username)
	}
	return admin.Get[api.ClientDetail](cmd.Context(), connect(), "/api/v1/clients/show?"+query.Encode())
}

func clientsShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a client's filters, queue, and latest refusals and drops",
		Long: `Show a client's address, user, protocol, filters, queue and its oldest message, and its latest
refusals, drops and disconnects. Those are kept in memory, also for a client that has no session.`,
		Example: "  holdfast clients show press-1",
		Args:    cobra.ExactArgs(1),
	}
	user, asJSON := userFlag(cmd, whoseSession), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := showClient(cmd, api.ClientName{ID: args[0], Username: user()})
		if err != nil {
			return err
		} else if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), client)
		}
		return cli.PrintClient(cmd.OutOrStdout(), client)
	}
	return cmd
}

func clientActionCommand(action api.ClientAction, short, long string) *cobra.Command {
	cmd := &cobra.Command{
		Use: string(action) + " ID", Short: short, Long: long,
		Example: "  holdfast clients " + string(action) + " press-1",
		Args:    cobra.ExactArgs(1),
	}
	user, asJSON := userFlag(cmd, whoseSession), jsonFlag(cmd)
	var confirm func(string) error
	if action != api.ClientKick {
		confirm = confirmation(cmd)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := api.ClientRequest{ClientName: api.ClientName{ID: args[0], Username: user()}}
		if confirm != nil {
			if err := confirmClientAction(cmd, action, &request, confirm); err != nil {
				return err
			}
		}
		result, err := admin.Post[api.ClientResult](cmd.Context(), connect(), "/api/v1/clients/"+string(action), request)
		if err != nil {
			return err
		} else if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), result)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), cli.Escape(describeClientResult(action, result)))
		return err
	}
	return cmd
}

// confirmClientAction limits a purge to the messages that the question counted.
func confirmClientAction(cmd *cobra.Command, action api.ClientAction, request *api.ClientRequest, confirm func(string) error) error {
	client, err := showClient(cmd, request.ClientName)
	if err != nil || !client.HasSession || len(client.OtherUsers) > 0 && request.Username == nil {
		return err // or the request is refused, with its reason
	}
	queued := cli.Count(client.Queued+client.WaitingQoS0, "queued message", "queued messages")
	if action == api.ClientPurge {
		request.Before = client.QueueEnd
		return confirm(fmt.Sprintf("Discard the %s of client %s for good?", queued, cli.Escape(client.ID)))
	}
	return confirm(fmt.Sprintf("End the session of client %s, and discard its filters and its whole queue (%s now) for good?", cli.Escape(client.ID), queued))
}

func describeClientResult(action api.ClientAction, result api.ClientResult) string {
	discarded := cli.Count(result.Discarded, "message", "messages")
	switch {
	case action == api.ClientKick && result.Discarded > 0:
		return fmt.Sprintf("Disconnected %s. Its clean session ended with %s queued.", result.ID, discarded)
	case action == api.ClientKick:
		return fmt.Sprintf("Disconnected %s.", result.ID)
	case action == api.ClientPurge && result.Queued > 0:
		return fmt.Sprintf("Discarded %s of %s. %d stay: they came later, or their QoS 2 delivery has begun.", discarded, result.ID, result.Queued)
	case action == api.ClientPurge:
		return fmt.Sprintf("Discarded %s of %s.", discarded, result.ID)
	case result.Queued > 0:
		return fmt.Sprintf("Deleted the session of %s. Of its %d messages, those of a share group go to other members, and the rest are discarded.", result.ID, result.Queued)
	}
	return fmt.Sprintf("Deleted the session of %s, and discarded %s.", result.ID, discarded)
}
