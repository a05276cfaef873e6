package build

import (
	"regexp"
	"strconv"
	"strings"
)

// maxTestNames bounds the names that are kept of a run's tests.
const maxTestNames = 2000

// counts is what a test runner's output says.
type counts struct {
	passed, failed int
	// names has each test that ran, with whether it passed.
	names map[string]bool
	// nameless marks a runner that gives only totals.
	nameless bool
}

func (c *counts) name(test string, passed bool) {
	if c.names == nil {
		c.names = map[string]bool{}
	}
	if was, seen := c.names[test]; len(test) <= 300 && (seen || len(c.names) < maxTestNames) {
		c.names[test] = passed && (was || !seen)
	}
}

// tests gives the names. Those of a nameless runner are numbers, with the failures last.
func (c *counts) tests() map[string]bool {
	for i := 0; c.nameless && i < min(c.passed+c.failed, maxTestNames); i++ {
		c.name("test "+strconv.Itoa(i+1), i < c.passed)
	}
	return c.names
}

func number(s string) int {
	n, _ := strconv.Atoi(s)
	return min(n, 1e6)
}

// goVerdict is that of a whole test, not a subtest. It follows on the line of any output that lacks a newline.
var goVerdict = regexp.MustCompile(`--- (PASS|FAIL): ([^\s/]+) \([\d.]+s\)$`)

func countGo(line string, c *counts) {
	switch verdict := goVerdict.FindStringSubmatch(line); {
	case verdict == nil || strings.HasPrefix(line, "    "): // What a test logs is indented.
	case verdict[1] == "PASS":
		c.passed++
		c.name(verdict[2], true)
	default:
		c.failed++
		c.name(verdict[2], false)
	}
}

func countScripts(line string, c *counts) {
	if strings.HasPrefix(line, "PASSED ") && strings.HasSuffix(line, ".sh") {
		c.passed++
		c.name(line[len("PASSED "):], true)
	} else if strings.HasPrefix(line, "FAILED ") && strings.HasSuffix(line, ".sh") {
		c.failed++
		c.name(line[len("FAILED "):], false)
	}
}

// tally adds up a line such as "1 failed, 2 passed".
func tally(line string, c *counts) {
	words := strings.Fields(line)
	for i := 1; i < len(words); i++ {
		switch strings.TrimRight(words[i], ",;") {
		case "passed", "passing":
			c.passed += number(words[i-1])
		case "failed", "failing", "error", "errors":
			c.failed += number(words[i-1])
		}
	}
}

// cargoVerdict leaves out the tests in comments, whose names hold their line numbers.
var cargoVerdict = regexp.MustCompile(`^test ([\w:]+)(?: - should panic)? \.\.\. (ok|FAILED)$`)

func countCargo(line string, c *counts) {
	if strings.HasPrefix(line, "test result: ") {
		tally(line, c)
	} else if verdict := cargoVerdict.FindStringSubmatch(line); verdict != nil {
		c.name(verdict[1], verdict[2] == "ok")
	}
}

var (
	pytestSummary = regexp.MustCompile(`^=* ?(\d+ \w+|no tests ran).* in [\d.]+s\b`)
	pytestVerdict = regexp.MustCompile(`^(PASSED|FAILED|ERROR) \S+?\.py::([\w:]+)`)
)

// countPytest keeps the last summary, since a test may print one of its own.
func countPytest(line string, c *counts) {
	if pytestSummary.MatchString(line) {
		c.passed, c.failed = 0, 0
		tally(line, c)
	} else if verdict := pytestVerdict.FindStringSubmatch(line); verdict != nil {
		c.name(verdict[2], verdict[1] == "PASSED")
	}
}

var (
	nodeTotal = regexp.MustCompile(`^[#ℹ] (pass|fail) (\d+)$`)
	// node --test counts a file with no test in it as one that passed.
	nodeEmptyFile = regexp.MustCompile(`^(ok \d+ - |✔ )(/.*|\S+)\.[cm]?[jt]s( \([\d.]+ms\))?$`)
	nodeVerdict   = regexp.MustCompile(`^\s*(?:(ok|not ok) \d+ - ([^#]+)|(✔|✖) (.+) \([\d.]+ms\))$`)
	nodeFile      = regexp.MustCompile(`\.[cm]?[jt]s$`)
	// These are the summaries of Jest, Vitest and Mocha.
	otherTotal = regexp.MustCompile(`^\s*(Tests:?\s+\d|\d+ (passing|failing)\b)`)
)

func countNode(line string, c *counts) {
	switch total := nodeTotal.FindStringSubmatch(line); {
	case total != nil && total[1] == "pass":
		c.passed += number(total[2])
	case total != nil:
		c.failed += number(total[2])
	case nodeEmptyFile.MatchString(line):
		c.passed--
	case otherTotal.MatchString(line):
		c.nameless, c.names = true, nil
		tally(line, c)
	}
	if verdict := nodeVerdict.FindStringSubmatch(line); verdict != nil && !nodeFile.MatchString(verdict[2]+verdict[4]) {
		c.name(verdict[2]+verdict[4], verdict[1] == "ok" || verdict[3] == "✔")
	}
}
