package backup

import (
	"io"
	"path/filepath"

	"holdfast/internal/cli"
	"holdfast/internal/config"
)

// Part is the log, the ledger, the archive or the node ID.
type Part struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	// Place is where the node keeps it.
	Place string `json:"place"`
}

func partOf(file File, cfg *config.Config) Part {
	switch file.Name {
	case ledgerName:
		ledger := cfg.Stores.ManagedSubscriptions
		if ledger.Type != config.StoreBolt {
			return Part{"ledger", file.Bytes, ledger.Type}
		}
		return Part{"ledger", file.Bytes, ledger.Path}
	case archiveName:
		return Part{"archive", file.Bytes, cfg.Archive.Path}
	case nodeIDName:
		return Part{"node ID", file.Bytes, filepath.Join(cfg.DataDir, nodeIDName)}
	}
	return Part{"log", file.Bytes, cfg.Durability.DataDir}
}

func partsOf(files []File, cfg *config.Config) (parts []Part) {
	for _, file := range files {
		part := partOf(file, cfg)
		if last := len(parts) - 1; last >= 0 && parts[last].Name == part.Name {
			parts[last].Bytes += part.Bytes
		} else {
			parts = append(parts, part)
		}
	}
	return parts
}

// PrintParts prints a table, with the given heading over the places.
func PrintParts(w io.Writer, parts []Part, placeHeading string) error {
	table := cli.NewTable(w, "PART", "SIZE", placeHeading)
	for _, part := range parts {
		table.Row(part.Name, cli.Bytes(part.Bytes), part.Place)
	}
	return table.Flush()
}
