"""The names that exist only while rushlight runs as `torch`, because libraries import them.

A real module or name always wins over a row here. Each row is a module, and its parents exist with it.
"""

from rushlight._support.tuples import PYTORCH_RESULT_FIELDS

_FSDP_SETTINGS = """BackwardPrefetch(BACKWARD_PRE,BACKWARD_POST) CPUOffload FullOptimStateDictConfig FullStateDictConfig
    MixedPrecision ShardedOptimStateDictConfig ShardedStateDictConfig
    ShardingStrategy(FULL_SHARD,SHARD_GRAD_OP,NO_SHARD,HYBRID_SHARD,_HYBRID_SHARD_ZERO2)
    StateDictType(FULL_STATE_DICT,LOCAL_STATE_DICT,SHARDED_STATE_DICT)"""
_FSDP = f"{_FSDP_SETTINGS} FullyShardedDataParallel OptimStateKeyType(PARAM_NAME,PARAM_ID)"

# Only importable: using one raises an error that says it is not implemented.
#   Name       a class, which can be subclassed and given to `isinstance` (an exception, if it is named as one)
#   Name(A,B)  an enumeration
#   Name{a}    a class whose objects only hold these arguments, to describe something that is not implemented
#   name       a function
#   name.      a value
ONLY_IMPORTABLE = {
    "torch": "PyTorchFileReader PyTorchFileWriter SymBool SymFloat SymInt _scaled_mm qint32.",
    "torch._C": "Graph Value Node ScriptModule ScriptFunction _CudaDeviceProperties",
    "torch._C._distributed_c10d": "Reducer",
    "torch._dynamo": "OptimizedModule explain export",
    "torch._dynamo.eval_frame": "OptimizedModule",
    "torch._higher_order_ops.associative_scan": "associative_scan",
    "torch._inductor": "list_mode_options",
    "torch._ops": "HigherOrderOperator",
    "torch._subclasses": "FakeTensor FakeTensorMode",
    "torch._subclasses.fake_tensor": "FakeTensor FakeTensorMode",
    "torch._tensor_str": "PRINT_OPTS. _add_suffixes _str_intern _tensor_str printoptions",
    "torch.ao.quantization": """DeQuantStub QConfig QuantStub convert fuse_modules fuse_modules_qat
        get_default_qat_qconfig get_default_qconfig prepare prepare_qat""",
    "torch.autograd.profiler": "EventList",
    "torch.cuda": "CUDAGraph StreamContext cudart graph graph_pool_handle make_graphed_callables",
    "torch.distributed": "DeviceMesh init_device_mesh",
    "torch.distributed._composable.fsdp": "CPUOffloadPolicy FSDPModule MixedPrecisionPolicy fully_shard",
    "torch.distributed._functional_collectives": """AsyncCollectiveTensor all_gather_tensor all_reduce all_to_all_single
        all_to_all_single_autograd permute_tensor reduce_scatter_tensor wait_tensor""",
    "torch.distributed._shard.sharded_tensor": "ShardedTensor",
    "torch.distributed._tensor": "DTensor DeviceMesh Partial{reduce_op} Replicate{} Shard{dim} distribute_tensor",
    "torch.distributed.algorithms._checkpoint.checkpoint_wrapper": """CheckpointImpl(REENTRANT,NO_REENTRANT)
        CheckpointWrapper apply_activation_checkpointing checkpoint_wrapper offload_wrapper""",
    "torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": "PostLocalSGDState post_localSGD_hook",
    "torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook": "PowerSGDState batched_powerSGD_hook powerSGD_hook",
    "torch.distributed.algorithms.model_averaging.averagers": "ModelAverager PeriodicModelAverager",
    "torch.distributed.checkpoint": """FileSystemReader FileSystemWriter async_save load load_state_dict save
        save_state_dict""",
    "torch.distributed.checkpoint._consolidate_hf_safetensors": "consolidate_safetensors_files",
    "torch.distributed.checkpoint.default_planner": "DefaultLoadPlanner DefaultSavePlanner",
    "torch.distributed.checkpoint.format_utils": "_EmptyStateDictLoadPlanner dcp_to_torch_save",
    "torch.distributed.checkpoint.hf_storage": "HuggingFaceStorageReader HuggingFaceStorageWriter",
    "torch.distributed.checkpoint.optimizer": "load_sharded_optimizer_state_dict",
    "torch.distributed.checkpoint.state_dict": """StateDictOptions get_model_state_dict get_optimizer_state_dict
        get_state_dict set_model_state_dict set_optimizer_state_dict set_state_dict""",
    "torch.distributed.checkpoint.state_dict_loader": "_load_state_dict",
    "torch.distributed.checkpoint.stateful": "Stateful",
    "torch.distributed.device_mesh": "DeviceMesh init_device_mesh",
    "torch.distributed.elastic.multiprocessing.api": "SignalException",
    "torch.distributed.elastic.multiprocessing.errors": "ChildFailedError",
    "torch.distributed.fsdp": f"{_FSDP} CPUOffloadPolicy FSDPModule MixedPrecisionPolicy OffloadPolicy fully_shard",
    "torch.distributed.fsdp.api": _FSDP_SETTINGS,
    "torch.distributed.fsdp.fully_sharded_data_parallel": _FSDP,
    "torch.distributed.fsdp.sharded_grad_scaler": "ShardedGradScaler",
    "torch.distributed.fsdp.wrap": """ModuleWrapPolicy _or_policy enable_wrap lambda_auto_wrap_policy
        size_based_auto_wrap_policy transformer_auto_wrap_policy wrap""",
    "torch.distributed.launcher.api": "LaunchConfig elastic_launch",
    "torch.distributed.optim": "DistributedOptimizer PostLocalSGDOptimizer",
    "torch.distributed.rpc": "RRef init_rpc remote rpc_async rpc_sync shutdown",
    "torch.distributed.tensor": """DTensor DeviceMesh Partial{reduce_op} Placement Replicate{} Shard{dim}
        distribute_module distribute_tensor init_device_mesh""",
    "torch.distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "torch.distributed.tensor.experimental": "context_parallel implicit_replication",
    "torch.distributed.tensor.parallel": """ColwiseParallel ParallelStyle PrepareModuleInput RowwiseParallel
        SequenceParallel parallelize_module""",
    "torch.distributed.tensor.placement_types": "Partial{reduce_op} Placement Replicate{} Shard{dim} _StridedShard",
    "torch.export": "Dim ExportedProgram export load save",
    "torch.fx": "Graph GraphModule Interpreter Node Proxy Tracer Transformer map_arg symbolic_trace",
    "torch.fx._symbolic_trace": "Tracer symbolic_trace",
    "torch.fx.experimental.symbolic_shapes": "free_symbols free_unbacked_symbols",
    "torch.fx.graph": "Graph",
    "torch.fx.graph_module": "GraphModule _CodeOnlyModule _USER_PRESERVED_ATTRIBUTES_KEY. _copy_attr",
    "torch.fx.node": "Argument Node Target map_arg",
    "torch.fx.proxy": "Proxy TraceError",
    "torch.jit": "RecursiveScriptModule",
    "torch.mps": """current_allocated_memory driver_allocated_memory get_rng_state recommended_max_memory set_rng_state
        synchronize""",
    "torch.nested": "as_nested_tensor nested_tensor",
    "torch.nn.quantized": "FloatFunctional",
    "torch.onnx": "ONNXProgram",
    "torch.onnx.symbolic_opset11": "select squeeze unsqueeze",
    "torch.quantization": "DeQuantStub QConfig QuantStub convert fuse_modules prepare",
    "torch.utils._python_dispatch": "TorchDispatchMode return_and_correct_aliasing",
    "torch.utils.cpp_extension": "BuildExtension CUDAExtension CppExtension load load_inline",
    "torch.utils.data": "IterDataPipe MapDataPipe",
    "torch.xpu": """current_device device get_device_name get_device_properties max_memory_allocated memory_allocated
        memory_reserved reset_peak_memory_stats set_device synchronize""",
    # These matter only where `rushlight.vision` stands in for torchvision.
    "torchvision.datasets": "INaturalist ImageNet KMNIST Places365 QMNIST",
    "torchvision.models.feature_extraction": "create_feature_extractor get_graph_node_names",
    "torchvision.ops": "batched_nms box_iou masks_to_boxes nms roi_align",
    "torchvision.ops.boxes": "batched_nms box_area box_iou nms",
    "torchvision.ops.misc": "FrozenBatchNorm2d",
    "torchvision.transforms.v2": "Compose Transform",
    "torchvision.transforms.v2.functional": """center_crop crop normalize pad pil_to_tensor resize rgb_to_grayscale
        to_dtype to_image to_pil_image""",
}

# These work. `name` is that of `_as_torch/internals.py`, and `name=module:other` is a name of another module of ours.
# Advice to a compiler does nothing, rightly, since nothing is compiled.
WORKING = {
    "torch": """Event=cuda:Event ScriptFunction=jit:ScriptModule ScriptModule=jit:ScriptModule Stream=cuda:Stream
        _assert _assert_async _check _check_is_size _check_tensor_all _check_tensor_all_with _check_value _check_with
        _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo _segment_reduce=_ops:segment_reduce
        _shape_as_tensor legacy_contiguous_format=_C:contiguous_format
        _sample_dirichlet Future=futures: torch""",
    "torch.__config__": "parallel_info show",
    "torch._C": """DispatchKey=_as_torch.vision.dispatch: DispatchKeySet=_as_torch.vision.dispatch:DispatchKey
        _ExcludeDispatchKeyGuard=_as_torch.vision.dispatch:excluded _TensorMeta _get_accelerator _get_default_device
        _get_privateuse1_backend_name _get_tracing_state=_C:recorder _log_api_usage_once=:nothing
        Future=futures: _are_functorch_transforms_active _len_torch_dispatch_stack=:zero""",
    "torch._C._distributed_rpc": "_is_current_rpc_agent_set=:never",
    "torch._C._functorch": """get_interpreter_stack=:nothing is_batchedtensor is_gradtrackingtensor=:never
        is_functorch_wrapped_tensor=:is_batchedtensor is_legacy_batchedtensor=:never peek_interpreter_stack=:nothing""",
    "torch._C._nn": "_parse_to",
    "torch._custom_ops": "get_ctx=library:",
    "torch._dynamo": """assume_constant_result=:unchanged graph_break=:nothing mark_dynamic=:nothing
        mark_static=:nothing mark_static_address=:nothing maybe_mark_dynamic=:nothing""",
    "torch._dynamo._trace_wrapped_higher_order_op": "TransformGetItemToIndex",
    "torch._dynamo.eval_frame": "is_dynamo_supported=:never",
    "torch._dynamo.utils": "is_compile_supported=:never",
    "torch._inductor": "config=:compiler_settings cudagraph_mark_step_begin=:nothing",
    "torch._jit_internal": "_copy_to_script_wrapper=:unchanged is_scripting=:never",
    "torch._library.custom_ops": "CustomOpDef=library: custom_op=library:",
    "torch._ops": "OpOverload=_library.operators: OpOverloadPacket=_library.namespaces:",
    "torch._prims_common": "alert_not_deterministic is_contiguous_or_false=:is_contiguous",
    "torch._tensor": "Tensor=_C:Tensor _rebuild_from_type_v2=_as_torch.pickles:",
    "torch._utils": """_element_size _get_device_index _rebuild_parameter=serialization._names:rebuild_parameter
        _rebuild_parameter_with_state=_as_torch.pickles:
        _rebuild_sparse_tensor=serialization._names:rebuild_sparse_tensor
        _rebuild_tensor_v2=serialization._names:rebuild_tensor
        _rebuild_tensor_v3=serialization._names:rebuild_untyped_tensor""",
    "torch.autograd": "_profiler_enabled=:never",
    "torch.backends.cpu": "get_cpu_capability",
    "torch.backends.mkl": "is_available=:never",
    "torch.backends.mkldnn": "enabled=:off is_available=:never",
    "torch.backends.opt_einsum": "is_available=:never",
    "torch.cuda": "is_current_stream_capturing=:never",
    "torch.distributed.distributed_c10d": "is_xccl_available=:never",
    "torch.distributed.elastic.multiprocessing.errors": "record=:unchanged",
    "torch.distributed.rpc": "is_available=:never",
    "torch.fx": "has_side_effect=:unchanged wrap=:unchanged",
    "torch.fx._pytree": "register_pytree_flatten_spec=:nothing",
    "torch.fx._symbolic_trace": "is_fx_symbolic_tracing=:never is_fx_tracing=:never wrap=:unchanged",
    "torch.fx.experimental.symbolic_shapes": "guard_or_false=:truth guard_or_true=:truth statically_known_true=:truth",
    "torch.jit": """Attribute ScriptFunction=jit:ScriptModule _overload=:unchanged _overload_method=:unchanged
        _script_if_tracing=:unchanged interface=:unchanged isinstance=:is_of_type""",
    "torch.jit.annotations": """Any BroadcastingList1=:BroadcastingList BroadcastingList2=:BroadcastingList
        BroadcastingList3=:BroadcastingList Dict List Optional Tuple""",
    "torch.mtia": "is_available=:never",
    "torch.nn.modules.transformer": "_get_activation_fn",
    "torch.nn.utils.stateless": "functional_call=func:",
    # The exporter refuses an operator that it cannot write, whatever is registered.
    "torch.onnx": "register_custom_op_symbolic=:nothing",
    "torch.onnx.symbolic_helper": "parse_args=:decorator_with_arguments",
    "torch.optim.optimizer": "_default_to_fused_or_foreach _get_capturable_supported_devices",
    "torch.profiler": "kineto_available=:always",
    "torch.return_types": " ".join(f"{name}=_as_torch.pickles:{name}_result" for name in PYTORCH_RESULT_FIELDS),
    "torch.serialization": "MAP_LOCATION=serialization:MapLocation _get_layout=serialization._names:get_layout",
    "torch.sparse": "Tensor=_C:",
    "torch.storage": "_load_from_bytes=_as_torch.pickles:",
    "torch.torch_version": "TorchVersion=_as_torch._version:_Version __version__=_as_torch._version:TORCH_VERSION",
    "torch.types": "_bool _device=_C:device _dtype=_C:dtype _float _int _size",
    "torch.utils._python_dispatch": "is_traceable_wrapper_subclass=:never",
    "torch.utils.model_zoo": "tqdm=_as_torch.vision.progress:",
    "torch.xpu": "is_bf16_supported=:never is_current_stream_capturing=:never is_initialized=:never",
    "torchvision.transforms.v2": "InterpolationMode=vision.transforms:InterpolationMode",
    "torchvision.transforms.v2.functional": "InterpolationMode=vision.transforms:InterpolationMode",
}
