use crate::support::THREAD_COUNT;
use rushlight_base::{Backend, Buffer, Buffers, DType, Primitive};
use rushlight_cpu::{Cpu, set_num_threads};

/// Whether a product that is large enough for several threads comes out right.
fn product_is_right(value: f32) -> bool {
    const SIZE: usize = 128;
    let (mut x, mut y) = (vec![value; SIZE * SIZE], vec![0f32; SIZE * SIZE]);
    let [x_buffer, y_buffer] = [&mut x, &mut y].map(|values| {
        Some(Buffer { address: values.as_mut_ptr().cast(), dtype: DType::F32, shape: &[SIZE; 2], strides: &[SIZE, 1] })
    });
    // SAFETY: the vectors hold those matrices.
    let outcome = unsafe { Cpu.run(&Primitive::MatMul, Buffers(&[x_buffer; 2]), Buffers(&[y_buffer])) };
    outcome.is_ok() && y.iter().all(|&sum| sum == value * value * SIZE as f32)
}

#[test]
fn several_callers_share_the_pool_while_it_is_resized() {
    let _guard = THREAD_COUNT.lock();
    std::thread::scope(|scope| {
        for caller in 1..5 {
            scope.spawn(move || {
                for round in 0..40 {
                    set_num_threads(2 + round / 10);
                    assert!(product_is_right(caller as f32));
                }
            });
        }
    });
}

#[cfg(unix)]
#[test]
fn a_forked_child_starts_its_own_pool() {
    let _guard = THREAD_COUNT.lock();
    set_num_threads(3);
    assert!(product_is_right(1.0));
    // SAFETY: the child only computes, and leaves without unwinding.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(60);
            let is_right = product_is_right(2.0);
            let has_helpers = std::fs::read_dir("/proc/self/task").map_or(true, |threads| threads.count() == 3);
            libc::_exit(i32::from(!(is_right && has_helpers)));
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}
