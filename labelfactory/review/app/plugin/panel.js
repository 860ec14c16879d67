// What the plugin adds in the browser: the Review and Editor panels, a bar for the grid's buttons, a mark on a
// complete frame, and a record of what has been on the screen.
(() => {
  const { React, ReactDOM, recoil, __mui__: mui, __fos__: state, __fop__: plugins, __foo__: operators } = window;
  const utilities = window.__fou__;
  const element = React.createElement;
  const QUEUE_OF_VIEW = { "Review these first": "queue", "Audit sample": "audit" };
  const IN_SIGHT_FROM = 0.3;
  const VERDICT_TAG = /^\s*(accept|reject)\s*$/i;
  const NO_SAMPLE = "0".repeat(24);
  const OUTDATED = "labelfactory-outdated";
  const FRAME_QUERY = `query ($dataset: String!, $view: BSONArray!, $filter: SampleFilter!) {
    sample(dataset: $dataset, view: $view, filter: $filter) { ... on ImageSample { sample } }
  }`;
  const floating = (style, ...children) =>
    ReactDOM.createPortal(element("div", { style: { position: "fixed", ...style } }, ...children), document.body);

  // The boxes of each crop and frame that has been on the screen, by sample id and latest last. See seen.py.
  const seen = new Map();
  function noteSeen(sample) {
    const boxes = [sample.boxes, sample.rejected].flatMap((field) => field?.detections ?? (field?.bounding_box ? field : []));
    const idOf = (own) => own._id ?? own.id; // The grid renames it.
    seen.delete(idOf(sample));
    seen.set(idOf(sample), boxes.map((box) => ({ _id: idOf(box), label: box.label, bounding_box: box.bounding_box, state: box.state })));
  }

  // The App has no event for a sample's coming into sight, and it also draws rows that are below the window.
  function watchGrid() {
    const [lookers, loading, { prototype }] = [new WeakMap(), new Set(), window.__fol__.ImageLooker];
    setInterval(() => {
      for (const looker of loading) {
        if (looker.sample && looker.state.loaded && !looker.state.error) noteSeen(looker.sample), loading.delete(looker);
      }
    }, 100);
    const inSight = new IntersectionObserver((entries) => {
      for (const { target, intersectionRatio } of entries) {
        if (intersectionRatio >= IN_SIGHT_FROM) loading.add(lookers.get(target));
        else loading.delete(lookers.get(target));
      }
    }, { threshold: IN_SIGHT_FROM });
    const attach = prototype.attach;
    prototype.attach = function (...given) {
      lookers.set(this.lookerElement.element, this);
      inSight.observe(this.lookerElement.element);
      return attach.apply(this, given);
    };
  }

  // The App's own code presses the buttons of an open sample and submits questions, so its requests are amended.
  function watchRequests() {
    const send = window.fetch;
    window.fetch = async (address, options) => {
      const body = typeof options?.body === "string" ? options.body : "";
      const amended = (change) => send(address, { ...options, body: JSON.stringify({ ...JSON.parse(body), ...change }) });
      if (/operators\/(execute|resolve-type)$/.test(address) && body.includes('"operator_uri":"labelfactory/')) {
        return amended({ params: { ...JSON.parse(body).params, seen: [...seen] } });
      }
      // These tags are verdicts, and with nothing selected the App would give them to the whole view.
      if (/\/tag$/.test(address) && Object.keys(JSON.parse(body).changes).some((tag) => VERDICT_TAG.test(tag))) {
        const { sample_ids: chosen } = JSON.parse(body);
        const ids = [...seen.keys()].filter((id) => !chosen?.length || chosen.includes(id));
        return amended({ sample_ids: ids.length ? ids : [NO_SAMPLE] });
      }
      const answer = await send(address, options);
      if (!body.includes("query mainSampleQuery") || (await answer.clone().json()).data?.sample) return answer;
      // The App would crash on a sample that is gone.
      const grid = new URL(location);
      grid.searchParams.delete("id");
      sessionStorage.setItem(OUTDATED, "true");
      location.replace(grid);
      return new Promise(() => {});
    };
  }

  // Each panel is a page of its own, which keeps its keys apart from the App's shortcuts.
  function Page({ src, title }) {
    const [frame, view] = [React.useRef(), recoil.useRecoilValue(state.viewName)];
    const firstView = React.useRef(view);
    const focus = () => frame.current?.contentWindow.focus();
    // The grid is not told of the verdicts that are given here.
    React.useEffect(() => () => void fetch("/labelfactory/catch-up", { method: "POST", body: "{}" })
      .then(() => operators.executeOperator("reload_dataset")), []);
    React.useEffect(() => {
      if (!QUEUE_OF_VIEW[view] && view !== firstView.current) operators.executeOperator("set_spaces", { name: "samples" });
    }, [view]);
    const style = { width: "100%", height: "100%", border: 0, display: "block" };
    return element("iframe", { ref: frame, src, title, onLoad: focus, onMouseEnter: focus, style });
  }

  function Review() {
    const queue = QUEUE_OF_VIEW[recoil.useRecoilValue(state.viewName)] ?? "queue";
    return element(Page, { src: `/labelfactory/screen?queue=${queue}`, title: "Review" });
  }

  function Editor() {
    // The sidebar filters only the grid, and would take a third of a small window from the frame.
    const [wasShown, showSidebar] = recoil.useRecoilState(state.sidebarVisible(false));
    React.useEffect(() => {
      // The App would remember it as hidden, if its tab were closed here.
      const restore = () => localStorage.setItem("sidebarVisible-modal-false", wasShown);
      showSidebar(false);
      addEventListener("pagehide", restore);
      return () => (removeEventListener("pagehide", restore), showSidebar(wasShown));
    }, []);
    return element(Page, { src: "/labelfactory/editing", title: "Editor" });
  }

  // The App's own row hides whatever does not fit, which on a laptop is every button of ours. This lies beside the tabs,
  // or at the foot of a window that has no room there.
  function Buttons() {
    React.useEffect(() => {
      const message = "The boxes have changed in another tab. Here are the new ones.";
      if (sessionStorage.getItem(OUTDATED)) operators.executeOperator("notify", { message, variant: "warning" });
      sessionStorage.removeItem(OUTDATED);
    }, []);
    const { placements } = operators.useOperatorPlacements("map-secondary-actions");
    const buttons = placements.map(({ operator, placement }) =>
      element(Button, { key: operator.uri, uri: operator.uri, ...placement.view }));
    const place = mui.useMediaQuery("(min-width: 1250px)") ? { right: 120, top: 75 } : { right: 20, bottom: 6 };
    return floating({ ...place, zIndex: 1000, display: "flex", gap: 4 }, buttons);
  }

  function Button({ uri, label, options }) {
    const [ask, executor] = [operators.usePromptOperatorInput(), operators.useOperatorExecutor(uri)];
    return element(mui.Button, {
      variant: "contained",
      disabled: executor.isExecuting,
      onClick: () => (options?.prompt ? ask(uri) : executor.execute({})),
      sx: { textTransform: "none", padding: "0 8px", minWidth: 0, height: 23 },
    }, label);
  }

  // The App would show a frame as it was when first opened, whatever verdicts it has had since.
  function FreshFrame() {
    const [dataset, view, { sample }] = [state.datasetName, state.view, state.modalSample].map(recoil.useRecoilValue);
    const [update, shown] = [state.useUpdateSamples(), React.useRef()];
    shown.current = sample;
    React.useEffect(() => {
      const variables = { dataset, view, filter: { id: sample._id } };
      utilities.getFetchFunction()("POST", "/graphql", { query: FRAME_QUERY, variables }).then(({ data }) => {
        const fresh = data?.sample?.sample;
        if (!fresh || shown.current !== sample) return;
        if (JSON.stringify(fresh) !== JSON.stringify(sample)) update([[sample._id, fresh]]);
      });
    }, [sample._id]);
    return null;
  }

  function OpenSample() {
    const isCrop = recoil.useRecoilValue(state.isPatchesView);
    const { sample } = recoil.useRecoilValue(state.modalSample);
    React.useEffect(() => noteSeen(sample), [sample]);
    React.useEffect(() => {
      const onKey = ({ key, repeat, target }) => {
        const isTyping = target.matches("input[type=text], input[type=number], textarea");
        if (key === "Delete" && !repeat && !isTyping) operators.executeOperator("labelfactory/reject");
      };
      if (isCrop) addEventListener("keydown", onKey, true);
      return () => removeEventListener("keydown", onKey, true);
    }, [isCrop]);
    return isCrop ? null : element(React.Fragment, {}, element(FreshFrame), element(CompleteMark));
  }

  function CompleteMark() {
    // The sidebar's count follows a button's press, where the open sample does not.
    const isComplete = recoil.useRecoilValue(state.count({ path: "complete", modal: true, extended: false }));
    const style = { left: 40, top: 6, zIndex: 100000, padding: "3px 12px", borderRadius: 4, background: "#1a9850", color: "white" };
    return isComplete ? floating(style, "This frame is complete") : null;
  }

  function Additions() {
    // The grid's buttons would lie over an open sample's tabs, for the second that the App takes to withdraw them.
    return element(React.Suspense, {}, element(recoil.useRecoilValue(state.isModalActive) ? OpenSample : Buttons));
  }

  watchGrid();
  watchRequests();

  for (const [name, label, component] of [["labelfactory_review", "Review", Review], ["labelfactory_editor", "Editor", Editor]]) {
    const activator = ({ dataset }) => Boolean(dataset?.info?.labelfactory_review);
    plugins.registerComponent({ name, label, component, activator, type: plugins.PluginComponentType.Panel });
  }

  // Only a renderer of samples may add to the grid, so this is one that renders none.
  plugins.registerComponent({
    name: "labelfactory_buttons",
    label: "Buttons",
    component: () => null,
    type: plugins.PluginComponentType.SampleRenderer,
    activator: ({ dataset }) => Boolean(dataset?.info?.labelfactory_buttons),
    sampleRendererOptions: {
      supports: () => false,
      grid: { enabled: true, slots: { [plugins.SAMPLE_RENDERER_GRID_SLOT.HEADER_AFTER_RESOURCE_COUNT]: Additions } },
    },
  });
})();
