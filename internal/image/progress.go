package image

import (
	"fmt"
	"sync"
	"time"
)

const progressInterval = time.Second

// progress tells whoever waits for a pull how far it is. As a Writer it counts what is downloaded.
type progress struct {
	name string
	tell func(string)

	mu                sync.Mutex
	received, planned int64
	lastSaid          time.Time
}

func newProgress(name string, tell func(string)) *progress {
	if tell == nil {
		tell = func(string) {}
	}
	return &progress{name: name, tell: tell}
}

func (p *progress) start() { p.say("pulling the image %s", p.name) }
func (p *progress) done()  { p.say("pulled the image %s", p.name) }

func (p *progress) waiting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sayIfDue("pulling the image %s: waiting for another request that pulls it", p.name)
}

func (p *progress) unpacking(number, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sayIfDue("pulling the image %s: unpacking layer %d of %d", p.name, number, count)
}

// expect adds to the bytes that are to be downloaded.
func (p *progress) expect(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.planned += bytes
}

func (p *progress) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.received += int64(len(data))
	p.sayIfDue("pulling the image %s: %.1f of %.1f MB", p.name, float64(p.received)/1e6, float64(p.planned)/1e6)
	return len(data), nil
}

func (p *progress) say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastSaid = time.Now()
	p.tell(fmt.Sprintf(format, args...))
}

// sayIfDue is called with mu held.
func (p *progress) sayIfDue(format string, args ...any) {
	if time.Since(p.lastSaid) >= progressInterval {
		p.lastSaid = time.Now()
		p.tell(fmt.Sprintf(format, args...))
	}
}
