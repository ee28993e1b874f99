# The known causes of growth, the most specific first. A finding gets the first of which it has a sign.
#
#   name   Digests store it, so it never changes.
#   why    One sentence. {} is the path of the object that the sign has matched.
#   cure   What to do.
#   whole  Set for a compiler, whose growth is spread over many layers and caches. Its frames win over any holder, and
#          the freed pages and the rest of the heap's growth count as its own.
#   signs  Each has one or more of these regular expressions, all of which must match a whole text:
#     owner  the type of the library's object that has the container, or the one buffer, which grows
#     entry  a type among that container's entries
#     path   the start of the holder's path, up to the end of a name
#     end    the type of the object to which that start leads
#     frame  FILE:FUNCTION for a frame of Python's, or a native function
#
# A sign of the holder wins over one that has only a frame. test/accuracy/testdata/causes.py has a program for each cause.

- name: open-figures
  why: pyplot keeps every figure, with its pixels, until it is closed
  cure: call plt.close(figure) once it is saved, or draw on a matplotlib.figure.Figure, which pyplot never sees
  signs:
    - path: .*Gcf\.figs
    - entry: FigureManager\w*
    - frame: .*/matplotlib/pyplot\.py:(figure|new_figure_manager)

- name: stacked-artists
  why: each imshow, plot or scatter adds to the axes, and replaces nothing
  cure: update the first artist with set_data, or call clear() on the axes before drawing again
  signs:
    - {path: .*\._children, entry: AxesImage|Line2D|PathCollection|QuadMesh|Text|Rectangle}
    - frame: .*/matplotlib/axes/_axes\.py:(Axes\.)?(imshow|plot|scatter|pcolormesh)

- name: metric-never-reset
  why: a metric such as this keeps all its inputs until it is reset
  cure: call its reset() after each compute(), or give it thresholds, with which its state has a fixed size
  signs:
    - owner: .+
      path: .*\.(preds|targets?|indexes|(real|fake)_features|(detection|groundtruth)_(box|labels|scores))
    - frame: .*/torchmetrics/metric\.py:.*(wrapped_func|forward)

- name: lightning-predictions
  why: Trainer.predict keeps what every predict_step returns
  cure: pass return_predictions=False, and write each batch out in a BasePredictionWriter
  signs:
    - path: .*\._predictions

- name: profiler-left-on
  why: torch.profiler records every operator until it is stopped
  cure: stop the profiler after a few steps, or give it a schedule and call its step()
  signs:
    - frame: .*torch::(autograd::)?profiler::.*

- name: recompilation
  why: torch.compile is compiling again and again, and keeps every result
  cure: compile once, outside the loop, and run with TORCH_LOGS=recompiles to see which guard fails; for sizes that vary, pass dynamic=True
  whole: true
  signs:
    - frame: .*/torch/_dynamo/convert_frame\.py:.*

- name: jax-recompilation
  why: JAX is recompiling again and again, as it does for each new shape or new function, and keeps every result
  cure: pad the inputs to a few shapes, and call jax.jit once, outside the loop; JAX_EXPLAIN_CACHE_MISSES=1 says what has changed
  whole: true
  signs:
    - frame: .*/jax/_src/(compiler\.py:.*|pjit\.py:(_trace_for_jit|_pjit_lower)|interpreters/pxla\.py:MeshComputation\.compile)

- name: onednn-cache
  why: oneDNN compiles kernels for each new shape of input, and keeps up to 1,024 of them
  cure: pad the inputs to fewer shapes, or set ONEDNN_PRIMITIVE_CACHE_CAPACITY and LRU_CACHE_CAPACITY to a small number
  signs:
    - frame: (dnnl|Xbyak)::.*

- name: parquet-row-groups
  why: a ParquetWriter keeps the metadata of every row group until it is closed, and each write makes a group
  cure: gather rows into larger tables before writing them, or close the file and begin another now and then
  signs:
    - frame: .*/pyarrow/parquet/core\.py:(ParquetWriter\.)?write_(table|batch)

- name: arrow-slices
  why: "{} keeps Arrow data, of which even a short slice keeps the whole table's buffers"
  cure: drop the old entries; or if they are slices, keep a copy of the rows, as take() or to_pylist() gives
  signs:
    - entry: Table|RecordBatch|ChunkedArray|(Double|Float|U?Int\d+|(Large)?(String|Binary|List))Array

- name: views
  why: "{} keeps views, each of which keeps the whole array that it was cut from"
  cure: keep a .copy() if it is only a slice; else keep fewer of them
  signs:
    - path: .*\[\*\].*\.base
      end: ndarray

- name: itertools-cycle
  why: "{} is an itertools.cycle, which keeps all that it yields, to yield it again"
  cure: "start the iterable anew at each end: while True: yield from loader"
  signs:
    - owner: cycle

- name: itertools-tee
  why: itertools.tee keeps each item until every one of its iterators has had it
  cure: advance all the iterators together, or drop the one that is not read
  signs:
    - entry: _tee_dataobject
    - path: .*<_tee_dataobject>

- name: limit-cache
  why: "{} caches its results"
  cure: give it a smaller maxsize, or call its cache_clear(); a cache on a method keeps each instance too
  signs:
    - owner: _lru_cache_wrapper

- name: executor-backlog
  why: an executor's queue has no bound, and work is submitted faster than it is done
  cure: wait for an earlier future before submitting the next, or bound them with a semaphore
  signs:
    - path: .*\._work_queue
    - entry: _WorkItem

- name: limit-queue
  why: whoever reads {} falls behind
  cure: give it a maxsize
  signs:
    - owner: Queue|LifoQueue|PriorityQueue

- name: replace-simple-queue
  why: whoever reads {} falls behind
  cure: use a Queue with a maxsize
  signs:
    - owner: SimpleQueue

- name: truncate-buffer
  why: "{} only grows"
  cure: write it out and truncate it
  signs:
    - owner: StringIO

- name: end-tasks
  why: these tasks never end
  cure: cancel or await them
  signs:
    - entry: Task

- name: kept-futures
  why: "{} keeps futures, each of which keeps its result"
  cure: remove each future once its result has been used
  signs:
    - entry: Future

- name: drop-traceback
  why: a kept exception keeps the variables of all its frames
  cure: keep str(error), or call traceback.clear_frames; raise a new exception each time, as an old one gains frames
  signs:
    - entry: traceback
    - path: .*\.__traceback__.*

- name: remove-hook
  why: a hook is registered again and again
  cure: register it once, or call remove() on its handle
  signs:
    - path: .*\._\w*_hooks

- name: logging-handlers
  why: a handler is added to the logger again and again
  cure: add it once, or call removeHandler and close when done with it
  signs:
    - path: .*\.handlers|.*\._handlerList

- name: mock-calls
  why: a mock keeps the arguments of every call
  cure: use a plain function in its place, or call its reset_mock()
  signs:
    - entry: _Call
    - path: .*\._mock_(call_args_list|mock_calls)
