package datadir

import (
	"fmt"
	"os"
	"path/filepath"
)

// RestoreMarker marks a data folder from the start of a restore or an import to its end.
const RestoreMarker = "restore-unfinished"

// CheckRestored refuses a data folder that holds only part of a backup.
func CheckRestored(dataDir string) error {
	if _, err := os.Lstat(filepath.Join(dataDir, RestoreMarker)); err == nil {
		return fmt.Errorf("a restore or an import into %s has not finished; if it was interrupted, empty the folder and run `holdfast restore` or `holdfast import mosquitto-db` again", dataDir)
	}
	return nil
}
