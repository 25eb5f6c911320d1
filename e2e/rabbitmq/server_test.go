package rabbitmq

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	nodeName        = "holdfast@localhost"
	maxMessageBytes = 1 << 20
	// startPatience is long because on a busy machine RabbitMQ takes over a minute to start.
	startPatience = 4 * time.Minute
)

// server is a RabbitMQ node with its own epmd, files and loopback ports.
type server struct {
	*testenv.Process
	address, tlsAddress, mqttAddress string
	authority                        *testenv.Authority

	t      *testing.T
	env    []string
	output testenv.Output
}

func startServer(t *testing.T) *server {
	testenv.Program(t, "rabbitmq-server")
	s := &server{t: t, address: testenv.FreeAddress(t), tlsAddress: testenv.FreeAddress(t), authority: testenv.NewAuthority(t)}
	s.mqttAddress = testenv.FreeAddress(t)
	s.output.ShowOnFailure(t, "rabbitmq")
	dir, epmd, identity := t.TempDir(), testenv.FreeAddress(t), s.authority.Issue("rabbitmq")
	testenv.WriteFile(t, filepath.Join(dir, "enabled_plugins"), "[rabbitmq_mqtt].\n")
	testenv.WriteFile(t, filepath.Join(dir, "rabbitmq.conf"), fmt.Sprintf(`
listeners.tcp.1 = %s
listeners.ssl.1 = %s
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
max_message_size = %d
mqtt.listeners.tcp.1 = %s
`, s.address, s.tlsAddress, s.authority.File, identity.CertFile, identity.KeyFile, maxMessageBytes, s.mqttAddress))

	const erlangFlags = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
	s.env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + testenv.Port(epmd), "ERL_FLAGS=" + erlangFlags,
		"ERL_CRASH_DUMP_SECONDS=0",
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the node, so that SIGKILL reaches it
		"RABBITMQ_NODENAME=" + nodeName, "RABBITMQ_DIST_PORT=" + testenv.Port(testenv.FreeAddress(t)),
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(dir, "absent"), "RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(dir, "absent.config"),
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(dir, "rabbitmq.conf"), "RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"), "RABBITMQ_LOG_BASE=" + dir, "RABBITMQ_LOGS=-",
	}
	testenv.Start(t, s.command("epmd"), &s.output).Await("epmd to listen", func() bool { return testenv.Listening(epmd) })
	s.start()
	return s
}

func (s *server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Program(s.t, program), args...)
	cmd.Env = s.env
	return cmd
}

func (s *server) start() {
	starts := strings.Count(s.output.String(), "Server startup complete")
	s.Process = testenv.Start(s.t, s.command("rabbitmq-server"), &s.output)
	s.AwaitWithin(startPatience, "RabbitMQ to start", func() bool { return strings.Count(s.output.String(), "Server startup complete") > starts })
}

func (s *server) url() string { return "amqp://guest:guest@" + s.address }

// evaluate runs an Erlang expression on the node.
func (s *server) evaluate(t *testing.T, expression string) {
	t.Helper()
	if result := rig.Finish(t, s.command("rabbitmqctl", "--node", nodeName, "eval", expression)); result.Code != 0 {
		t.Fatal(result.Output())
	}
}

func (s *server) channel(t *testing.T) *amqp091.Channel {
	t.Helper()
	connection, err := amqp091.Dial(s.url())
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	must(t, err)
	return channel
}

// consume returns a function that waits for the queue's next message, and removes it.
func (s *server) consume(t *testing.T, queue string) (next func() amqp091.Delivery) {
	t.Helper()
	deliveries, err := s.channel(t).Consume(queue, "", false, false, false, false, nil)
	must(t, err)
	return func() (delivery amqp091.Delivery) {
		t.Helper()
		select {
		case delivery = <-deliveries:
			must(t, delivery.Ack(false))
		case <-time.After(testenv.Patience):
			t.Fatalf("no further message in %s", queue)
		}
		return delivery
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
