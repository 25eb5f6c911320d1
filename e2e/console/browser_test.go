package console_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"holdfast/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "save pictures of the pages in this `folder`")

// browser is one window of a headless Chromium. The few DevTools calls needed here
// do not earn a driver library and its compile time.
type browser struct {
	t       *testing.T
	socket  *websocket.Conn
	session string
	lastID  int
	// faults are uncaught exceptions and breaches of the Content-Security-Policy.
	faults []string
	// requests are the URLs that the page has fetched.
	requests []string
}

type object map[string]any

func startChromium(t *testing.T) (devToolsURL string) {
	// Not t.TempDir: Chromium's helpers may still write while it is removed.
	profile, err := os.MkdirTemp("", "chromium")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(profile) })
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-extensions", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it
	}
	var output testenv.Output
	output.ShowOnFailure(t, "chromium")
	process := testenv.Start(t, exec.Command(testenv.Program(t, "chromium"), append(args, "about:blank")...), &output)
	t.Cleanup(func() {
		process.Signal(syscall.SIGTERM)
		process.Wait()
	})
	announced := regexp.MustCompile(`(ws://127\.0\.0\.1:\S+)\s`)
	process.Await("Chromium's DevTools address", func() bool { return announced.MatchString(output.String()) })
	return announced.FindStringSubmatch(output.String())[1]
}

func openWindow(t *testing.T, devToolsURL string) *browser {
	socket, _, err := websocket.Dial(t.Context(), devToolsURL, nil)
	if err != nil {
		t.Fatal(err)
	}
	socket.SetReadLimit(64 << 20)
	b := &browser{t: t, socket: socket}
	t.Cleanup(func() {
		_ = socket.CloseNow()
		if len(b.faults) > 0 {
			t.Errorf("the page had faults:\n%s", strings.Join(b.faults, "\n"))
		}
	})
	target := b.call("Target.createTarget", object{"url": "about:blank", "newWindow": true})
	b.session = b.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil)
	}
	b.resize(1360, 860)
	// Without a GPU, the animation would take a core from the other tests.
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-reduced-motion", "value": "reduce"}}})
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	return b
}

// reply holds the fields of all the results that are used.
type reply struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value json.RawMessage }
	ExceptionDetails    json.RawMessage
}

type incoming struct {
	ID     int
	Method string
	Result reply
	Error  json.RawMessage
	Params struct {
		ExceptionDetails json.RawMessage
		Entry            struct{ Source, Text string }
		Request          struct{ URL string }
	}
}

func (b *browser) call(method string, params object) reply {
	b.t.Helper()
	result, err := b.try(method, params)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func (b *browser) try(method string, params object) (reply, error) {
	ctx, cancel := context.WithTimeout(b.t.Context(), testenv.Patience)
	defer cancel()
	b.lastID++
	err := wsjson.Write(ctx, b.socket, struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
	}{b.lastID, b.session, method, params})
	for err == nil {
		var in incoming
		if err = wsjson.Read(ctx, b.socket, &in); in.ID != b.lastID {
			b.note(in)
		} else if in.Error == nil && in.Result.ExceptionDetails == nil {
			return in.Result, err
		} else {
			err = fmt.Errorf("%s%s", in.Error, in.Result.ExceptionDetails)
		}
	}
	return reply{}, fmt.Errorf("%s %v: %w", method, params, err)
}

func (b *browser) note(event incoming) {
	switch {
	case event.Method == "Runtime.exceptionThrown":
		b.faults = append(b.faults, string(event.Params.ExceptionDetails))
	case event.Method == "Log.entryAdded" && (event.Params.Entry.Source == "security" || event.Params.Entry.Source == "rendering"):
		b.faults = append(b.faults, event.Params.Entry.Text)
	case event.Method == "Network.requestWillBeSent":
		b.requests = append(b.requests, event.Params.Request.URL)
	}
}

func (b *browser) open(url string) { b.call("Page.navigate", object{"url": url}) }

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// evaluate returns the JSON of an expression, or the error, which a page that is still loading can give.
func (b *browser) evaluate(expression string) string {
	result, err := b.try("Runtime.evaluate", object{"expression": expression, "returnByValue": true})
	if err != nil {
		return err.Error()
	}
	return string(result.Result.Value)
}

func (b *browser) await(expression string) {
	b.t.Helper()
	last, done := "", false
	defer func() {
		if !done {
			b.t.Logf("it gave %s, and the page says %s", last, b.evaluate("document.body.innerText"))
		}
	}()
	testenv.Eventually(b.t, expression, func() bool { last = b.evaluate(expression); return last == "true" })
	done = true
}

func quoted(text string) []byte {
	literal, _ := json.Marshal(text)
	return literal
}

func visibleWith(selector, text string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].find((e) => e.checkVisibility() && e.textContent.includes(%s))`, quoted(selector), quoted(text))
}

// see waits until each text is in a visible element that matches the selector.
func (b *browser) see(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await("!!" + visibleWith(selector, text))
	}
}

func (b *browser) click(selector, text string) {
	b.t.Helper()
	b.await(visibleWith(selector, text) + ".click() === undefined")
}

// submit types over a field's content and presses Enter.
func (b *browser) submit(selector, text string) {
	b.t.Helper()
	b.typeInto(selector, text)
	b.pressEnter(0)
}

func (b *browser) typeInto(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`((e) => (e.focus(), e.value = '', document.activeElement === e))(document.querySelector(%s))`, quoted(selector)))
	b.call("Input.insertText", object{"text": text})
}

const controlKey = 2

func (b *browser) pressEnter(modifiers int) {
	b.t.Helper()
	b.call("Input.dispatchKeyEvent", object{"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13, "modifiers": modifiers})
}

func (b *browser) screenshot(name string) {
	b.t.Helper()
	if *screenshots == "" {
		return
	}
	picture := b.call("Page.captureScreenshot", nil).Data
	if err := os.MkdirAll(*screenshots, 0o750); err != nil {
		b.t.Fatal(err)
	}
	testenv.WriteFile(b.t, filepath.Join(*screenshots, name+".png"), string(picture))
}
