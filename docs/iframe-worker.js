// A page that is opened from a folder may not start a web worker, which the search needs.
// So the worker's script runs in a hidden frame, with its messages passed by hand.
if (location.protocol === "file:") {
  window.Worker = class extends EventTarget {
    constructor(url) {
      super();
      const frame = Object.assign(document.createElement("iframe"), {hidden: true});
      this.ready = new Promise(done => {
        frame.onload = () => {
          const inside = frame.contentWindow, script = inside.document.createElement("script");
          inside.postMessage = data => this.dispatchEvent(new MessageEvent("message", {data}));
          Object.assign(script, {src: url, onload: () => done(inside)});
          inside.document.head.append(script);
        };
      });
      document.body.append(frame);
    }

    async postMessage(data) {
      (await this.ready).dispatchEvent(new MessageEvent("message", {data}));
    }
  };
}
