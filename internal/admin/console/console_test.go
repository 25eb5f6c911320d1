package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func get(path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func TestFilesAreServedUnderThePolicyAndNameNoOtherHost(t *testing.T) {
	files, err := fs.ReadDir(static, "static")
	if err != nil || len(files) == 0 {
		t.Fatalf("%d files, error %v", len(files), err)
	}
	links := regexp.MustCompile(`https?://[^\s"')]*`)
	for _, file := range files {
		response := get("/" + file.Name())
		header := response.Header()
		if response.Code != http.StatusOK || header.Get("Content-Type") == "" || !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: status %d, headers %v", file.Name(), response.Code, header)
		}
		for _, link := range links.FindAllString(response.Body.String(), -1) {
			if link != "http://www.w3.org/2000/svg" { // a namespace, never fetched
				t.Errorf("%s names %s", file.Name(), link)
			}
		}
	}
}

func TestOnlyItsOwnFilesAreServed(t *testing.T) {
	for path, want := range map[string]int{"/": 200, "/missing.js": 404, "/../console.go": 404, "/.": 404, "/static": 404} {
		if got := get(path).Code; got != want {
			t.Errorf("%s: status %d, want %d", path, got, want)
		}
	}
}
