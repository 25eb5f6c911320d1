package datadir

import (
	"os"
	"path/filepath"
	"strings"

	"holdfast/internal/files/atomicfile"
)

// placeName is the file in the data folder that says where the last run kept its log.
const placeName = "log_dir"

func lastPlace(dataDir string) string {
	content, _ := os.ReadFile(filepath.Join(dataDir, placeName))
	return strings.TrimSuffix(string(content), "\n")
}

// LogLeftBehind returns the folder of the last run's log if logDir holds none, as when
// its disk is not mounted. Otherwise it returns "".
func LogLeftBehind(dataDir, logDir string) string {
	entries, _ := os.ReadDir(logDir) // opening the log reports what is wrong with the folder
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".wal" {
			return ""
		}
	}
	return lastPlace(dataDir)
}

// NoteLogPlace records where the log is. It only serves a warning, so a full disk may defeat it.
func NoteLogPlace(dataDir, logDir string) {
	if lastPlace(dataDir) != logDir {
		_ = atomicfile.Write(filepath.Join(dataDir, placeName), []byte(logDir+"\n"), 0o600)
	}
}
