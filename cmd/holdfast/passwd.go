package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/broker/access"
	"holdfast/internal/cli"
	"holdfast/internal/config"
)

func init() {
	cmd := &cobra.Command{
		Use:   "passwd [FILE] USER [PASSWORD]",
		Short: "Add a user to a password file, change its password, or delete it",
		Long: `Passwd edits a password file in Mosquitto's format, and creates it if it is missing.
With USER alone, the file is broker.password_file. The password is asked for, or read from
standard input; as an argument it would show in the list of processes.
A running Holdfast picks the change up by itself.`,
		Example: `  holdfast passwd passwords alice
  holdfast passwd alice < alice.secret
  holdfast passwd --delete passwords alice`,
		Args: cobra.RangeArgs(1, 3),
	}
	remove := cmd.Flags().BoolP("delete", "D", false, "delete the user")
	batch := cmd.Flags().BoolP("batch", "b", false, "require PASSWORD as an argument, as mosquitto_passwd does")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			args = []string{config.Locate(configPath()).Broker.PasswordFile, args[0]}
		}
		file, user := args[0], args[1]
		switch err := access.ValidateUsername(user); {
		case file == "":
			return cli.Usage(errors.New("the config sets no broker.password_file; name the file, as in `holdfast passwd FILE USER`"))
		case *remove && len(args) == 3, *batch && len(args) != 3:
			return cli.Usage(errors.New("--delete takes FILE USER, and --batch takes FILE USER PASSWORD"))
		case err != nil:
			return cli.Usage(err)
		case *remove:
			return reportEdit(cmd, access.DeleteUser(file, user), "Deleted "+user+" from "+file)
		}
		password, err := passwordFrom(cmd, args[2:])
		if err != nil {
			return cli.Usage(err)
		}
		return reportEdit(cmd, access.SetPassword(file, user, []byte(password)), "Set the password of "+user+" in "+file)
	}
	root.AddCommand(cmd)
}

func passwordFrom(cmd *cobra.Command, args []string) (password string, err error) {
	if len(args) > 0 {
		password = args[0]
	} else {
		password, err = cli.ReadPassword(cmd.InOrStdin(), cmd.ErrOrStderr())
	}
	if err == nil && password == "" {
		err = errors.New("the password is empty; type one, or pass it on standard input")
	}
	return password, err
}

func reportEdit(cmd *cobra.Command, err error, done string) error {
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), cli.Escape(done))
	}
	return err
}
