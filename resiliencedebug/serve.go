package resiliencedebug

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"time"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS template.CSS
	//go:embed page.js
	pageJS template.JS
)

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"style":    func() template.HTML { return template.HTML("<style>" + string(pageCSS) + "</style>") },
	"script":   func() template.HTML { return template.HTML("<script>" + string(pageJS) + "</script>") },
	"number":   number[int64],
	"quantity": quantity[int],
	"count":    number[int],
	"duration": durationText,
	"percent":  func(share float64) string { return strconv.FormatFloat(share*100, 'f', 1, 64) + "%" },
	"words":    func(s string) string { return strings.ReplaceAll(s, "_", " ") },
	"ago":      func(t time.Time) string { return durationText(max(time.Since(t), 0).Truncate(time.Second)) },
	"clock":    func(t time.Time) string { return t.Format(time.TimeOnly) },
}).Parse(pageHTML))

// contentPolicy allows the page's own style and script and nothing else, and
// keeps other sites from framing its controls.
var contentPolicy = "default-src 'none'; style-src " + digest(pageCSS) + "; script-src " + digest(pageJS) +
	"; img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

func digest[S ~string](source S) string {
	// Browsers hash the text as they have parsed it, and git may have added carriage returns.
	hash := sha256.Sum256([]byte(strings.ReplaceAll(string(source), "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'"
}

// ServeHTTP implements [http.Handler]. It ignores the request's path.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	switch {
	case h.err != nil:
		http.Error(w, h.err.Error(), http.StatusInternalServerError)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		h.serveView(w, r)
	case h.audit == nil:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "resiliencedebug: the page is read-only without WithControls", http.StatusMethodNotAllowed)
	case r.Method == http.MethodPost:
		h.serveControl(w, r)
	default:
		header.Set("Allow", "GET, HEAD, POST")
		http.Error(w, "resiliencedebug: controls are POST requests", http.StatusMethodNotAllowed)
	}
}

func (h *Handler) serveView(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	v := h.view(strings.ToValidUTF8(strings.TrimSpace(query.Get("q")), "\uFFFD"), query["keep"])
	var body bytes.Buffer
	var err error
	switch query.Get("format") {
	case "", "html":
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		err = page.Execute(&body, v)
	case "json":
		w.Header().Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(v)
	default:
		http.Error(w, "resiliencedebug: format must be html or json", http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, "resiliencedebug: "+err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = body.WriteTo(w) // fails only if the reader has gone
}
