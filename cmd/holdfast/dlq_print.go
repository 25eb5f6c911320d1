package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func printLetters(w io.Writer, letters []api.DeadLetter) error {
	if len(letters) == 0 {
		_, err := fmt.Fprintln(w, "No dead letters.")
		return err
	}
	table := cli.NewTable(w, "ID", "PARKED", "ROUTE", "REASON", "TOPIC", "SIZE", "DETAIL")
	for _, letter := range letters {
		table.Row(letter.ID, letter.ParkedAt.Format(time.RFC3339), cmp.Or(letter.Route, "-"), letter.Reason,
			letter.Topic, cli.Bytes(int64(letter.PayloadBytes)), letter.Detail)
	}
	return table.Flush()
}

func printLetter(w io.Writer, letter api.DeadLetter) error {
	facts := [][2]string{
		{"ID", letter.ID}, {"Reason", letter.Reason}, {"Detail", letter.Detail}, {"Parked", letter.ParkedAt.Format(time.RFC3339)},
		{"Route", letter.Route}, {"From", letter.From}, {"To", letter.To},
	}
	if letter.DestinationTopic != letter.Topic {
		facts = append(facts, [2]string{"Rewritten to", letter.DestinationTopic})
	}
	return cli.PrintMessage(w, api.Message{
		Topic: letter.Topic, QoS: letter.QoS, Retain: letter.Retain, ArrivedAt: letter.ArrivedAt, ExpiresAt: letter.ExpiresAt,
		Payload: letter.Payload, PayloadBase64: letter.PayloadBase64, PayloadBytes: letter.PayloadBytes,
		ContentType: letter.ContentType, ResponseTopic: letter.ResponseTopic, CorrelationData: letter.CorrelationData, UserProperties: letter.UserProperties,
	}, facts...)
}

// printLetterResult returns an error if any letter stays.
func printLetterResult(w io.Writer, result api.LetterResult, verb string, asJSON bool) (err error) {
	if asJSON {
		err = cli.PrintJSON(w, result)
	} else {
		_, err = fmt.Fprintf(w, "%s %s.\n", verb, countLetters(result.Done))
		if result.ParkedAgain > 0 {
			_, _ = fmt.Fprintf(w, "Of these, %d came back, and are parked again:\n", result.ParkedAgain)
			for _, letter := range result.Reparked {
				_, _ = fmt.Fprintf(w, "  %s: %s\n", letter.ID, cli.Escape(letter.Error))
			}
		}
		if result.StillQueued {
			_, _ = fmt.Fprintln(w, "Some still wait for their destination, which may yet refuse them.")
		}
	}
	if err != nil || result.Failed == 0 {
		return err
	}
	var reasons strings.Builder
	for _, failure := range result.Failures {
		fmt.Fprintf(&reasons, "\n  %s: %s", failure.ID, failure.Error)
	}
	if untold := result.Failed - len(result.Failures); untold > 0 {
		fmt.Fprintf(&reasons, "\n  and %d more", untold)
	}
	return fmt.Errorf("kept %s:%s", countLetters(result.Failed), &reasons)
}

func countLetters(count int) string { return cli.Count(count, "dead letter", "dead letters") }

func describeSelection(selection api.LetterSelection) string {
	text := "every dead letter"
	if selection.Route != "" {
		text += " of route " + selection.Route
	}
	if selection.Reason != "" {
		text += " with the reason " + selection.Reason
	}
	return text
}
