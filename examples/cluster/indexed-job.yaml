# Two hosts of eight GPUs, with no operator and no MPI. Set the image, then:
#
#   kubectl apply -f indexed-job.yaml
#   kubectl logs -f --tail -1 -l job-name=collbench,batch.kubernetes.io/job-completion-index=0
apiVersion: v1
kind: Service
metadata:
  name: collbench
spec:
  # A headless Service gives the first pod the name collbench-0.collbench.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: collbench}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: collbench
spec:
  completionMode: Indexed
  # These two and --nodes are all the number of hosts.
  completions: 2
  parallelism: 2
  # A retry would hide the fault that ended the first run.
  backoffLimit: 0
  template:
    spec:
      subdomain: collbench
      restartPolicy: Never
      containers:
        - name: collbench
          image: REGISTRY/collbench
          # The timeout also covers the wait for a pod whose host is still pulling the image.
          command: [collbench, --nodes, "2", --ranks, "8", --master-ip, collbench-0.collbench, --timeout, 10m]
          args: [--backend, nccl, --collective, all_reduce, -b, "8", -e, 1G, --iters, auto]
          resources:
            # Add your cluster's RDMA resource here. Without it, NCCL measures the pods' TCP network.
            limits: {nvidia.com/gpu: 8}
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # A container's own /dev/shm is 64 MiB, which is too little for NCCL.
        - name: shm
          emptyDir: {medium: Memory}
