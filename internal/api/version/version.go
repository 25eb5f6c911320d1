// Package version names this build.
package version

import "runtime/debug"

// release is set by the linker: -X holdfast/internal/api/version.release=v1.2.3
var release string

// String returns the release, else the version that Go recorded, else "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
