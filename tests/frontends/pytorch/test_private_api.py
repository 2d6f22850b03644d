"""What convsel assumes of each private PyTorch API. Those of CUDA are tested in tests/on_cuda."""

import pytest

import convsel

pytestmark = pytest.mark.slow


@pytest.fixture
def api(torch):
    from convsel.frontends.torch import private_api

    return private_api


def test_the_guards_skip_autograd_and_autocast(torch, api):
    x = torch.ones(2, 2, requires_grad=True)
    with api.below_autograd():
        assert not (x @ x).requires_grad
    with torch.autocast("cpu"):
        with api.without_autocast():
            assert (x @ x).dtype == torch.float32
        assert (x @ x).dtype == torch.bfloat16 and (x @ x).requires_grad


def test_a_single_level_function_is_applied_under_torch_func(torch, api):
    class Doubled(api.SingleLevelFunction):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: 2 * gradient)

    assert torch.func.grad(lambda x: api.apply_single_level(Doubled, x))(torch.ones(())) == 2
    with pytest.raises(RuntimeError, match="SingleLevelFunction"):
        torch.func.grad(Doubled.apply)(torch.ones(()))


def test_a_transform_of_torch_func_is_seen(torch, api):
    assert not api.is_in_functorch_transform()
    assert torch.vmap(lambda x: x * api.is_in_functorch_transform())(torch.ones(1)) == 1


def test_forward_mode_is_seen_and_switched(torch, api):
    assert not api.is_in_dual_level()
    with torch.autograd.forward_ad.dual_level():
        assert api.is_in_dual_level() and api.is_forward_grad_enabled()
        with api.set_forward_grad_enabled(False):
            assert not api.is_forward_grad_enabled()


def test_an_edit_raises_the_version(torch, api):
    x = torch.ones(1)
    assert [api.version_of(x), api.version_of(x.add_(1))] == [0, 1]
    with torch.inference_mode():
        assert api.version_of(torch.ones(1)) is None


def test_the_memory_format_is_that_of_the_result(torch, api):
    x = torch.ones(2, 4, 3, 3, 3).contiguous(memory_format=torch.channels_last_3d)
    geometry = [1] * 3, [0] * 3, [1] * 3, False, [0] * 3, 1
    for dtype in (torch.float32, torch.float64):
        operands = x.to(dtype), torch.ones(4, 4, 2, 2, 2, dtype=dtype)
        memory_format = api.convolution_memory_format(*operands, *geometry)
        y = torch.convolution(*operands, None, *geometry)
        assert y.is_contiguous(memory_format=memory_format)


def test_onednn_is_found_for_the_types_that_it_runs(torch, api):
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        with torch.autograd.profiler.profile() as profile:
            torch.conv2d(*torch.ones(2, 4, 4, 5, 5, dtype=dtype))
        names = {event.name for event in profile.function_events}
        assert api.uses_onednn(dtype) == ("aten::mkldnn_convolution" in names)


def test_the_tensors_that_compilers_trace_with_are_known(torch, api):
    graph = torch.export.export(torch.nn.ReLU(), (torch.ones(1),)).graph
    assert api.is_tracer_tensor_type(type(next(iter(graph.nodes)).meta["val"]))
    assert not api.is_tracer_tensor_type(torch.nn.Parameter)


def test_every_kind_of_hook_is_found(torch, api):
    module = torch.nn.ReLU()
    for kind in ("forward_pre", "forward", "full_backward_pre", "full_backward"):
        getattr(module, f"register_{kind}_hook")(print)
    assert [[*table.values()] for table in api.hook_tables(module)] == [[print]] * 4


def test_inductors_freezing_flag_is_read(api):
    from torch._inductor import config

    assert not api.is_inductor_freezing()
    with config.patch(freezing=True):
        assert api.is_inductor_freezing()


def test_openmp_is_the_one_that_pytorch_uses(torch, api):
    usual = torch.get_num_threads()
    api.openmp().omp_set_num_threads(usual + 1)
    found = torch.get_num_threads()
    api.openmp().omp_set_num_threads(usual)
    assert found == usual + 1


def test_weights_can_be_swapped_once_the_backend_is_loaded(torch, api):
    api.load_backend("convsel")
    api.load_backend("no such backend")
    model = torch.nn.Linear(3, 2)
    fast = torch.compile(lambda x: model(x), backend=convsel.torch.backend, options={"inductor": 0})
    with torch.no_grad():
        fast(torch.ones(3))
        torch.utils.swap_tensors(model.bias, torch.nn.Parameter(torch.full((2,), 7.0)))
        assert fast(torch.zeros(3)).tolist() == [7, 7]


@pytest.mark.parametrize("freezing", [False, True])
def test_a_functional_graph_names_its_parameters(torch, api, freezing):
    torch.compiler.reset()
    model, seen = torch.nn.Linear(3, 2, bias=False), []

    def compile_inference(module, examples, static, attributes):
        seen.append([tuple(examples[position].shape) for position in static])
        seen.append(str(module.graph.find_nodes(op="output")[0].args[0][0].target))
        seen.append(attributes)
        return module.forward

    def backend(module, inputs):
        return api.compile_functional_graph(module, inputs, compile_inference)

    x = torch.randn(4, 3)
    with torch.no_grad(), torch._inductor.config.patch(freezing=freezing):
        assert torch.equal(
            torch.compile(lambda x: model(x).relu_(), backend=backend)(x), model(x).relu()
        )
    assert seen == [[(2, 3)], "aten.relu.default", int(freezing)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_inductor_runs_the_last_pass(torch, api):
    graphs = []

    class Recorder(api.inductor_pass_base()):
        def __call__(self, graph):
            graphs.append(graph)

        def uuid(self):
            return None  # so that no cache answers in its place

    module, x = torch.fx.symbolic_trace(lambda x: (x @ x,)), torch.randn(3, 3)
    compiled = api.compile_with_inductor(module, [x], {}, Recorder())
    torch.testing.assert_close(compiled(x)[0], x @ x)
    assert len(graphs) == 1


def test_inductors_modes_and_compilers_are_found(torch, api):
    assert api.inductor_mode_options("reduce-overhead") == {"triton.cudagraphs": True}
    assert api.inductor_has_compilers(needs_triton=False)
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        assert not api.inductor_has_compilers(needs_triton=False)


def test_traced_tensors_tell_their_sizes_and_aliases(torch, api):
    from torch.fx.experimental.proxy_tensor import make_fx

    seen = []

    def function(x):
        seen.extend([api.example_size(len(x.t()[0].shape)), api.example_size(x.shape[0])])
        seen.append(api.example_size(x.nonzero().shape[0]))
        seen.extend([api.is_alias_of(x, x.t()), api.is_alias_of(x, x.clone())])
        seen.append(x.shape[0].node.expr.is_symbol)

    make_fx(function, tracing_mode="symbolic")(torch.ones(5, 3))
    assert seen == [1, 5, None, True, False, True]


def test_a_comparison_is_known_only_if_it_holds_for_all_sizes(torch, api):
    from torch.fx.experimental.proxy_tensor import make_fx

    seen = []

    def function(x):
        seen.extend([api.is_known(x.shape[0] == x.t().shape[1]), api.is_known(x.shape[0] == 5)])
        seen.append(x.shape[0].node.expr.is_symbol)

    make_fx(function, tracing_mode="symbolic")(torch.ones(5, 3))
    assert seen == [True, False, True]


def test_a_graph_that_asks_the_host_is_not_safe_to_capture(torch, api):
    from torch.fx.experimental.proxy_tensor import make_fx

    functions = (lambda x: x.sin(), lambda x: x.nonzero())
    graphs = (make_fx(each, tracing_mode="symbolic")(torch.ones(5)) for each in functions)
    assert list(map(api.is_cuda_graph_safe, graphs)) == [True, False]
